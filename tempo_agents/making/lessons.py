"""What an agent learns from episodes while its encoder stays as it is."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tempo_agents.making.recipes import TO_OWN_GOAL
from tempo_agents.making.schedule import FirstFit
from tempo_agents.metric import Track
from tempo_agents.metric.bootstrapped import Bootstrapped
from tempo_agents.metric.mismatch import Mismatch
from tempo_agents.metric.offline import fit_metric
from tempo_agents.metric.own_goal import OwnGoal
from tempo_agents.networks import BATCH, descend, seeded
from tempo_agents.parts import Parts
from tempo_agents.planning import Settings
from tempo_agents.prior.flow import FlowPrior
from tempo_agents.prior.flow_examples import Landing, Progress, noise_for
from tempo_agents.prior.hindsight import Hindsight
from tempo_agents.prior.training import fit_prior
from tempo_agents.subgoals.proposed import Proposer
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import Episode

AHEAD = 2  # the blocks that the predictor learns to roll out
PLAYED_ROLLOUTS = 32  # the most plans that are ranked in practice, which more would slow down
MOST_ROWS, ROWS_AT_ONCE = 150_000, 4096


class Lesson(NamedTuple):
    """One episode, a block at a time."""

    latents: Tensor
    blocks: Tensor  # as the world model takes them
    mismatches: np.ndarray | None  # with the agent's own goal


def has_one_goal(parts: Parts) -> bool:
    """Whether it can learn a distance to its saved goal alone."""
    return len(parts.goal or ()) == 1 and isinstance(parts.metric, Bootstrapped)


def ranking(parts: Parts, settings: Settings) -> Settings:
    """The settings, changed so that the predictor and the distance have a say."""
    if has_one_goal(parts) and parts.prior is not None:
        return settings.changed(**TO_OWN_GOAL)
    return settings.changed(rollouts=settings.rollouts or PLAYED_ROLLOUTS)


def lesson_of(parts: Parts, model: FrozenModel, episode: Episode) -> Lesson:
    """Its frames must be one block apart."""
    mismatches = None
    if parts.goal and has_one_goal(parts):
        mismatches = Mismatch(parts.goal[0], parts.sensors.across)(episode.frames)
    blocks = torch.from_numpy(episode.actions).reshape(len(episode.frames) - 1, -1)
    return Lesson(model.encode(episode.frames).cpu(), blocks, mismatches)


def with_predictor(parts: Parts, lessons: Sequence[Lesson], steps: int, seed: int) -> Parts:
    """Its error is not squared, so that a rare contact that it cannot foresee does not blur the rest."""
    model: Any = copy.deepcopy(parts.world_model)
    recorded, on = Hindsight.of([one[:2] for one in lessons]), model.action_mean.device
    latents, blocks, spread = recorded.latents.to(on), recorded.blocks.to(on), recorded.latents.std(0).to(on)
    firsts = (recorded.lengths.cumsum(0) - recorded.lengths).repeat_interleave(recorded.lengths).numpy()
    back, ahead = np.arange(1 - model.context_length, 1), np.arange(1, AHEAD + 1)

    def loss(rng: np.random.Generator) -> Tensor:
        rows, left, _ = recorded.starts(BATCH, rng)
        past = np.maximum(rows[:, None] + back, firsts[rows, None])  # before its start, the scene is still
        coming = rows[:, None] + np.minimum(left[:, None], ahead)
        path = model.rollout(latents[past], blocks[past[:, 1:]], blocks[coming][:, None])[:, 0]
        errors = ((path - latents[coming]) / (spread + spread.mean() / 4)).norm(dim=-1)
        return (errors * latents.new_tensor(ahead <= left[:, None])).mean()

    descend("predictor", model.predictor, loss, steps, seed)
    return replace(parts, world_model=model)


def with_distance(
    parts: Parts, model: FrozenModel, lessons: Sequence[Lesson], steps: int, seed: int
) -> Parts:
    """The distance to its own goal if it has one, and otherwise that to every goal."""
    metric, block = copy.deepcopy(parts.metric), model.model.action_block
    episodes = [one.latents for one in lessons]
    if not (parts.goal and has_one_goal(parts)):
        tracks = [Track(one, block) for one in episodes]
        times = {"kappa": metric.kappa, "max_gap": metric.max_gap, "steps": steps}
        return replace(
            parts, metric=fit_metric(metric, parts.metric_settings, tracks, model, **times, seed=seed)
        )
    examples = torch.cat([model.encode(one[None]) for one in parts.goal[0]])
    if metric.own_goal is None:
        with seeded(seed):
            metric.own_goal = OwnGoal(examples, metric.kappa / block).to(model.device)
        metric.own_goal.set_scale(torch.cat(episodes))
    metric.own_goal.examples = examples
    metric.own_goal.fit(episodes, [one.mismatches for one in lessons], steps, seed)
    return replace(parts, metric=metric)


def with_prior(parts: Parts, model: FrozenModel, lessons: Sequence[Lesson], steps: int, seed: int) -> Parts:
    """It imitates those of the agent's moves that got it nearer its own goal, or else all, in hindsight."""
    block, on = model.model.action_block, model.device
    mean, std = (torch.tensor(one * block) for one in (parts.actions.mean, parts.actions.std))
    recorded = Hindsight.of([(one.latents, (one.blocks - mean) / std) for one in lessons])
    if not isinstance(prior := parts.prior, FlowPrior):
        return replace(parts, prior=fit_prior(recorded, steps, seed, on, prior))
    core, progress, proposer = prior.read.core, None, parts.proposer
    if has_one_goal(parts):
        own = parts.metric.own_goal
        distances = torch.cat([own(rows.to(on)).cpu() for rows in recorded.latents.split(ROWS_AT_ONCE)])
        progress = Progress(own.examples.cpu(), distances.numpy())
    elif proposer:
        proposer = Proposer.fit(recorded, core, steps, seed, on, proposer)
    # Without its first fit's noise and landing, it would unlearn what they taught.
    first = FirstFit.of(parts.provenance)
    noise = min(first.prior_noise, noise_for(len(recorded.blocks)))
    share = first.landing_share * parts.can_take_back
    landing = Landing.of(share, parts.actions, block) if share else None
    prior = FlowPrior.fit(recorded, core, steps, seed, on, prior, progress, landing=landing, noise=noise)
    return replace(parts, prior=prior, proposer=proposer)
