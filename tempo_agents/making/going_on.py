"""Going on from an earlier agent: what data it can take, and the recipe that it learns more by."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.conditions import Condition
from tempo_agents.experiments.trained_view import as_trained
from tempo_agents.making import lessons
from tempo_agents.making.recipes import AgentRecipe
from tempo_agents.making.schedule import FirstFit, Schedule
from tempo_agents.metric.registry import name_of
from tempo_agents.pretrained.sources import has_metric
from tempo_agents.world_models.encoding import within
from tempo_agents.world_models.recipe import ACTIONS, Recipe
from tempo_datasets import Dataset, InputError
from tempo_datasets.actions import ActionStats
from tempo_datasets.dataset import ACTION, PIXELS
from tempo_datasets.joined import same_rate
from tempo_envs.simulator import bounds_of

logger = logging.getLogger(__name__)

LEARNING_RATE = 1.5e-3  # about half of a fresh model's


def agent_at(source: str, device: str) -> TempoAgent:
    if not has_metric(source, "compact"):
        raise InputError(f"{source} holds a world model alone. Run `tempo fit` on it, which makes an agent.")
    if (agent := TempoAgent.from_pretrained(source, device=device)).size != "compact":
        raise InputError(
            f"{source} has a {agent.size} world model, and --from goes on from compact ones. "
            "Give it more data with `tempo train` and `tempo fit`."
        )
    if agent.settings.subgoals == "learned":
        logger.warning(
            "A prior that learns more loses its head of subgoals, so this agent will aim at the goal."
        )
        return agent.with_settings(subgoals="goal")
    return agent


def require_actions_of(agent: TempoAgent, env_id: str) -> None:
    axes = len(bounds_of(Condition.of(env_id, {}).action_space)[0])
    if axes != agent.decider.axes:
        raise InputError(
            f"{env_id} has {axes} action axes, and the agent {agent.decider.axes}. Give its task."
        )


def for_agent(agent: TempoAgent, data: Dataset) -> Dataset:
    """The data as that agent sees it, which may show another scene, but not other sensors or actions."""
    data.require(PIXELS, ACTION)
    known, sensing = agent.parts.actions, agent.parts.sensors
    found = ActionStats.of(
        data.actions(range(len(data))), data.record.get("action_bounds"), "discrete" in data.record
    )
    ours, theirs = (
        f"{len(one.mean)} action axes" + f" of {one.choices} choices" * one.discrete for one in (found, known)
    )
    if not same_rate(data.fps, sensing.fps):
        ours, theirs = f"{data.fps:g} steps a second", f"{sensing.fps:g}"
    if agent.decider.block % data.frame_stride:
        ours, theirs = f"a frame every {data.frame_stride} steps", f"needs one every {agent.decider.block}"
    if ours != theirs:
        raise InputError(
            f"{data.name} has {ours}, and {agent.name} {theirs}. Make a new agent, without --from."
        )
    return as_trained(agent, data, same_scene=False)


def training_of(agent: TempoAgent) -> Recipe:
    """How its world model was trained, as far as its record and its sizes say."""
    model: Any = agent.world_model
    config, record = model.config, agent.provenance.get("train", {})
    known = {name: record[name] for name in vars(Recipe()) if name in record}
    known["objective"] = (
        ACTIONS if config.core else "lewm-idm" if config.action_head else known.get("objective", "lewm")
    )
    known |= {
        name: getattr(config, name)
        for name in ("encoder", "predictor_width", "subtract_scenery", "action_block")
    }
    recipe = Recipe(**known | {"model_image_size": config.image_size // agent.parts.sensors.across})
    return replace(recipe, learning_rate=LEARNING_RATE)


def recipe_from(
    agent: TempoAgent, task: str | None, steps: int, head_steps: int, noise: float
) -> AgentRecipe:
    """Every part that it has learns for so many more steps, and it plans as before."""
    parts, metric, first = agent.parts, agent.metric, FirstFit.of(agent.provenance)
    schedule = Schedule(
        head_steps,
        0,
        kappa=metric.kappa,
        max_gap=metric.max_gap,
        prior_steps=head_steps * (parts.prior is not None),
        subgoal_steps=head_steps * (parts.proposer is not None),
        decoder_steps=min(head_steps // 2, Schedule.offline_steps) * (parts.decoder is not None),
        sharp_prior=getattr(parts.prior, "sharp", True),
        landing_share=first.landing_share,
        recolour=first.recolour,
        retrace=first.retrace,
        prior_noise=noise,
    )
    training = replace(training_of(agent), steps=steps, rollout_steps=head_steps // 2)
    return AgentRecipe(task, None, training, schedule, name_of(metric), settings=agent.settings.plain())


def toward_its_goal(agent: TempoAgent, data: Dataset, steps: int, seed: int) -> TempoAgent:
    """An agent with a goal of its own learns from recordings what a round of practice would teach it."""
    parts, model = agent.parts, agent.decider.model
    if not lessons.has_one_goal(parts):
        return agent
    train, every = data.indices("train"), agent.decider.block // data.frame_stride
    train = train[data.lengths[train] > every]
    chosen = train[within(data.lengths[train] // every, lessons.MOST_ROWS, np.random.default_rng(seed))]
    taught = [lessons.lesson_of(parts, model, one) for one in data.read(chosen.tolist(), every)]
    parts = lessons.with_distance(parts, model, taught, steps, seed)
    if parts.prior is not None:
        parts = lessons.with_prior(parts, model, taught, -(-steps // 2), seed)
    return TempoAgent(parts, lessons.ranking(parts, agent.settings), agent.device, agent.name)
