"""What the flow prior learns from: recorded moves, each toward a target that is chosen in hindsight."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tempo_agents.networks import BATCH, Reader, normal_like
from tempo_agents.prior.hindsight import Hindsight
from tempo_datasets.actions import ActionStats

PLAN_BLOCKS = 3
NEAR_TARGETS, FAR_TARGET, FAR_SHARE = (2, 8), 25, 0.25  # in blocks: a subgoal's range, and a goal's mean
# In spreads of the latent. A proposed subgoal is rough, so the prior must look at the frame for precision.
TARGET_NOISE, LATENT_NOISE = 0.3, 0.03
NOISE_BLOCKS, MOST_NOISE = 1500, 0.3  # the latents' noise times the recorded blocks, and its most
FRESH_SHARE = 0.5  # of the examples have no history, or the prior would just go on with its last move
SUBGOAL_SHARE = 0.4  # of a sharp prior's targets come with the keypoints of a goal beyond them
LANDING_NOISE = 0.15  # of a target's usual noise
OWN_SHARE = 0.85  # of the examples aim at the agent's own goal, where it learns that


def noise_for(blocks: float) -> float:
    """A prior learns a small data set by heart, so its latents get more noise."""
    return round(float(np.clip(NOISE_BLOCKS / blocks, LATENT_NOISE, MOST_NOISE)), 2)


class Progress(NamedTuple):
    """One goal's `(K, D)` latents, and each recorded row's distance to it, unless every move leads there."""

    examples: Tensor
    distances: np.ndarray | None = None


class Landing(NamedTuple):
    """Examples in which the goal lies part of a block away, and the robot goes only so far and stops.

    Recordings pass through their goals at speed, so without these a prior overshoots.
    """

    share: float
    still: Tensor  # the standardised block of no move

    @classmethod
    def of(cls, share: float, actions: ActionStats, block: int) -> Self:
        return cls(share, torch.tensor(-np.divide(actions.mean, actions.std)).float().repeat(block))


class Batch(NamedTuple):
    here: Tensor
    before: Tensor
    last: Tensor
    target: Tensor
    plans: Tensor  # (B, PLAN_BLOCKS, A)


@dataclass
class FlowExamples:
    """Batches of latents as `read` gives them. With distances, they hold the better half of the moves."""

    recorded: Hindsight
    read: Reader
    device: torch.device
    sharp: bool
    progress: Progress | None = None
    landing: Landing | None = None
    noise: float = LATENT_NOISE
    size: int = BATCH

    def __post_init__(self) -> None:
        self._latents = self.read(self.recorded.seen).to(self.device)
        self._blocks = self.recorded.blocks.to(self.device)
        self._own_goal = self.read(self.progress.examples).to(self.device) if self.progress else None

    def draw(self, rng: np.random.Generator) -> Batch:
        latents, blocks, core = self._latents, self._blocks, self.read.core
        rows, left, has_past = self._starts(rng)
        seen = has_past & (rng.random(self.size) >= FRESH_SHARE)
        target, roughness = self._targets(rows, left, rng)
        plans = blocks[rows[:, None] + np.minimum(left[:, None], np.arange(1, PLAN_BLOCKS + 1))]
        if self.landing:
            count, still = int(self.landing.share * self.size), self.landing.still.to(self.device)
            # A few of these are whole blocks, and a few are at the goal already.
            part = latents.new_tensor(rng.uniform(-0.05, 1.05, (count, 1)).clip(0, 1))
            target[:count] = latents[rows[:count]].lerp(latents[rows[:count] + 1], part)
            roughness[:count] *= LANDING_NOISE
            plans[:count, 0], plans[:count, 1:] = still.lerp(plans[:count, 0], part), still
        shift = self.noise * normal_like(target, rng)
        target[:, :core] += (roughness * normal_like(target, rng))[:, :core]
        last = blocks[rows] * latents.new_tensor(seen[:, None])
        now = self.recorded.as_seen(rows, rng)
        return Batch(latents[now] + shift, latents[now - seen] + shift, last, target, plans)

    def _starts(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        if not self.progress or self.progress.distances is None:
            return self.recorded.starts(self.size, rng)
        rows, left, _ = drawn = self.recorded.starts(2 * self.size, rng)
        before, after = self.progress.distances[[rows, rows + np.minimum(left, PLAN_BLOCKS)]]
        return tuple(one[np.argsort(after - before)[: self.size]] for one in drawn)

    def _targets(self, rows: np.ndarray, left: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Each start's target, and the spread of the noise that it is to get."""
        latents, core, far = self._latents, self.read.core, rng.random(self.size) < FAR_SHARE
        near = rng.integers(*NEAR_TARGETS, size=self.size, endpoint=True)
        gaps = np.where(far, rng.geometric(1 / FAR_TARGET, self.size), near)
        target = latents[rows + np.minimum(left, gaps)]
        if self.sharp:
            gaps += rng.geometric(1 / FAR_TARGET, self.size) * (rng.random(self.size) < SUBGOAL_SHARE)
            target[:, core:] = latents[rows + np.minimum(left, gaps), core:]
        # Some targets are exact, as a goal is.
        roughness = latents.new_tensor(TARGET_NOISE * rng.uniform(-0.5, 1.5, (self.size, 1)).clip(0, 1))
        if (goal := self._own_goal) is None:
            return target, roughness
        own = torch.from_numpy(rng.random((self.size, 1)) < OWN_SHARE).to(self.device)
        return torch.where(own, goal[rng.integers(len(goal), size=self.size)], target), roughness * ~own
