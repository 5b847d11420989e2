"""The agents that an evaluation compares, and what its record says about each."""

import copy
import inspect
import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.floors import FLOORS
from tempo_agents.experiments.rollouts import Agent
from tempo_agents.metric.registry import CUSTOM, name_of
from tempo_agents.planning.settings import EXTRAS, PAPERS, PRESETS, SWITCHES, Settings
from tempo_agents.pretrained.storage import code_name
from tempo_agents.world_models.protocol import tensors_hash, weights_hash
from tempo_datasets.errors import InputError
from tempo_datasets.files import digest
from tempo_envs.registry import import_package

FLAT, TEMPO = "flat", "TEMPO"


def paper_arms(agent: TempoAgent) -> dict[str, Agent]:
    """The paper's pair: the same model and search, with and without the temporal distance.

    An agent with a cost of the user's gives a third arm, which keeps that cost.
    """
    if options_of(agent):
        agent = agent.with_settings(**plain_options(agent))
    if agent.settings.cost is None:
        return {FLAT: agent.with_settings(weight=0), TEMPO: agent}
    plain = agent.with_settings(cost=None)
    return {FLAT: plain.with_settings(weight=0), TEMPO: plain, "your cost": agent}


def options_of(agent: TempoAgent) -> list[str]:
    """Those of our options that it has on, each as the keyword that turns it off."""
    chosen = agent.settings.plain()
    stages = {stage: chosen.get(stage, PAPERS[stage]) for stage in ("subgoals", "encoder", "search")}
    switch = {choice: name for name, choice in SWITCHES.items()}
    ours = [one for one in stages.items() if one[1] not in (*PAPERS.values(), *PRESETS.values())]
    return [switch.get(one, one[0]) for one in ours] + [one for one in ("clamp", *EXTRAS) if chosen[one]]


def plain_options(agent: TempoAgent) -> dict[str, Any]:
    """The settings that turn those off."""
    return {name: False if name in (*SWITCHES, *EXTRAS) else None for name in options_of(agent)}


def saved_arm(saved: TempoAgent, others: Mapping[str, Agent]) -> dict[str, Agent]:
    """The agent with every setting that it was saved with, unless those are the defaults or another arm's."""
    known = [Settings(), *(arm.settings for arm in others.values() if isinstance(arm, TempoAgent))]
    if saved.settings.plain() in [one.plain() | {"seed": saved.settings.seed} for one in known]:
        return {}
    options = " + ".join(options_of(saved))
    return {f"{options}, as saved (ours)" if options else "as saved": saved}


def our_arm(agent: TempoAgent, **options: bool) -> dict[str, Agent]:
    """TEMPO with the options that the paper lacks, if any is on."""
    on = [option for option in options if options[option]]
    return {f"{' + '.join(on)} (ours)": agent.with_settings(**dict.fromkeys(on, True))} if on else {}


class WrongGoal:
    """A control: the agent is shown the next window's goal, and scored on its own."""

    shown_window = 1  # after its own

    def __init__(self, agent: TempoAgent) -> None:
        self.agent, self.env_kwargs, self.act, self.reset = agent, agent.env_kwargs, agent.act, agent.reset


def control_arms(name: str, agent: TempoAgent) -> dict[str, Agent]:
    """For an arm with a prior, those that say where its success comes from."""
    name = name.removesuffix(" (ours)")
    controls: dict[str, Agent] = {"wrong goal": WrongGoal(agent.with_settings())}
    if agent.settings.subgoals == "proposed":
        changes: dict[str, Any] = {
            "prior alone": {"subgoals": "goal", "rollouts": 0},
            "unranked subgoals": {"proposals": 1},
            "ranked by latent distance": {"weight": 0},
        }
    else:
        changes = (
            {"no search": {"rollouts": 0}, "flat cost": {"weight": 0}} if agent.settings.rollouts else {}
        )
    changes |= {"not retrying": {"retry": False}} if agent.settings.retry else {}
    controls |= {control: agent.with_settings(**one) for control, one in changes.items()}
    return {f"{name}, {control} (ours)": arm for control, arm in controls.items()}


def under_lewm_protocol(agent: TempoAgent, task: str, released: bool = False) -> TempoAgent:
    """LeWM's evaluation settings, as the TEMPO paper's appendix A gives them or as LeWM's code has them."""
    if released or task == "TwoRoom":
        if not getattr(agent.world_model, "reads_short_history", False):
            raise InputError("LeWM's protocol plans from one frame here, which takes --size full.")
        model: Any = copy.copy(agent.world_model)
        model.context_length = 1
        agent = TempoAgent(replace(agent.parts, world_model=model), agent.settings, agent.device, agent.name)
    return agent.with_settings(iterations=30 if released or task == "PushT" else 10)


def import_arm(text: str, **offered: Any) -> tuple[str, Agent]:
    """`mine=package:factory` to its name and what the factory makes of the arguments that it asks for."""
    name, make, asked = arm_factory(text)
    if lacking := [one for one in asked if offered.get(one) is None]:
        raise InputError(f"The factory of arm {name!r} takes {lacking[0]}, and there is none. Give --model.")
    return name, make(**{one: offered[one] for one in asked})


def arm_factory(text: str) -> tuple[str, Callable[..., Agent], list[str]]:
    """An arm's name, its factory, and which of `task` and `agent` that takes with no default."""
    name, _, target = text.partition("=")
    package, _, factory = target.partition(":")
    if not (name and package and factory):
        raise InputError(f"An arm is written name=package:factory, got {text!r}.")
    module = import_package(package)
    try:
        make = getattr(module, factory)
        signature = inspect.signature(make)
        required = [key for key, one in signature.parameters.items() if one.default is one.empty]
        asked = [key for key in required if key in ("task", "agent")]
        signature.bind(**dict.fromkeys(asked))
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"{target} must make an agent when called with no arguments, or with task and agent: {error}."
        ) from error
    return name, make, asked


def check_arms(arms: Mapping[str, Agent]) -> None:
    if not isinstance(arms, Mapping):
        raise InputError('Give the agents by name, as in evaluate({"mine": agent}, ...).')
    for name, agent in arms.items():
        if not isinstance(name, str) or not name or not name.isprintable() or name in FLOORS:
            raise InputError(f"An arm's name must be a line of text other than {FLOORS}, got {name!r}.")
        if not all(callable(getattr(agent, method, None)) for method in ("act", "reset")):
            raise InputError(f"Arm {name!r} needs the methods act(obs, goal) and reset().")
        if isinstance(agent, TempoAgent) and agent.training:
            raise InputError(
                f"Arm {name!r} is learning, so each window would sway the next. Call eval() first."
            )


def shared_frame_stride(arms: Mapping[str, Agent], keywords: Mapping[str, Any]) -> int:
    """Frames are skipped only if every arm says, through `env_kwargs`, that it does not read them."""
    strides = {getattr(agent, "env_kwargs", {}).get("frame_stride", 1) for agent in arms.values()}
    most = math.gcd(*strides) or 1
    stride = keywords.get("frame_stride", most)
    if arms and most % stride:
        raise InputError(f"frame_stride={stride} would skip frames that an arm reads. It must divide {most}.")
    return stride


def describe_arm(agent: Agent) -> dict[str, Any]:
    """`ours` says that hashes and settings pin the arm down, so its unfinished work can be reused."""
    if isinstance(agent, WrongGoal):
        return {**describe_arm(agent.agent), "class": code_name(agent)}
    if not isinstance(agent, TempoAgent):
        return {"class": code_name(agent), "ours": False}
    code = {name: code_name(part) for name, part in agent.settings.own.items()}
    prior = agent.settings.needs_prior and agent.parts.prior
    guide = agent.settings.route and agent.parts.guide
    encoder = agent.settings.adapt and agent.parts.encoder
    return {
        "class": code_name(agent),
        "ours": type(agent) is TempoAgent and CUSTOM not in (agent.size, name_of(agent.metric)) and not code,
        "model": agent.name,
        "size": agent.size,
        "device": str(agent.device),
        "world_model_sha256": weights_hash(agent.world_model),
        "metric_sha256": weights_hash(agent.metric),
        "metric": code_name(agent.metric) if name_of(agent.metric) == CUSTOM else name_of(agent.metric),
        "metric_settings": agent.parts.metric_settings.plain(),
        "prior_sha256": weights_hash(prior.network) if prior else None,
        "proposer_sha256": weights_hash(agent.parts.proposer)
        if agent.settings.subgoals == "proposed"
        else None,
        "goal_sha256": agent.parts.goal
        and digest([[zlib.crc32(one.tobytes()) for one in step] for step in agent.parts.goal]),
        "guide_sha256": tensors_hash(guide.tensors()) if guide else None,
        "tuned_encoder_sha256": tensors_hash(encoder.model.state_dict() | encoder.correction_tensors())
        if encoder
        else None,
        "adapted_by": encoder.changes(agent.world_model) if encoder else [],
        "context_length": agent.world_model.context_length,
        "kappa": agent.metric.kappa,
        "max_gap": agent.metric.max_gap,
        "settings": {**agent.settings.plain(), **code},
        "provenance": agent.provenance,
    }


def describe_learning(learner: TempoAgent, before: Mapping[str, Any]) -> dict[str, Any]:
    """What a copy of the arm that `before` describes has learned from, and what it has now."""
    after, known = describe_arm(learner), before["provenance"]
    episodes = {
        name: learner.provenance.get(name, 0) - known.get(name, 0) for name in learner.learning.counts
    }
    kept = "guide_sha256", "tuned_encoder_sha256", "adapted_by", "prior_sha256"
    return episodes | {name: after[name] for name in kept}
