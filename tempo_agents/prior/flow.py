"""An action prior that draws whole plans by flow matching, and the search that chooses among them."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tempo_agents.networks import BATCH, Flow, Reader, Sized, descend, normal_like
from tempo_agents.planning.cem import draw_noise
from tempo_agents.planning.problem import Problem
from tempo_agents.prior.hindsight import Hindsight

PLAN_BLOCKS, EULER_STEPS = 3, 4
NEAR_TARGETS, FAR_TARGET, FAR_SHARE = (2, 8), 25, 0.25  # in blocks: a subgoal's range, and a goal's mean
# In spreads of the latent. A proposed subgoal is rough, so the prior must look at the frame for precision.
TARGET_NOISE, LATENT_NOISE = 0.3, 0.03
FRESH_SHARE = 0.5  # of the examples have no history, or the prior would just go on with its last move
ALONE, RANKED = 0.5, 1.0  # the spread of the noise that plans are drawn from
SUBGOAL_SHARE, BLOCK_WEIGHTS = 0.4, (2.4, 0.4, 0.2)  # for a sharp prior
LANDING_NOISE = 0.15  # of a target's usual noise
OWN_SHARE = 0.85  # of the examples aim at the agent's own goal, where it learns that


class Progress(NamedTuple):
    """One goal's `(K, D)` latents, and each recorded row's distance to it."""

    examples: Tensor
    distances: np.ndarray


class Landing(NamedTuple):
    """Examples in which the goal lies part of a block away, and the robot goes only so far and stops.

    Recordings pass through their goals at speed, so without these a prior overshoots.
    """

    share: float
    still: Tensor  # the standardised block of no move


class FlowPrior(Sized):
    """Goal-conditioned behaviour cloning of the next few standardised action blocks.

    It reads the whole of the present latent, keypoints included, and the core of its target. A `sharp` one
    also reads the goal's keypoints, and learns by a loss that favours the block that is executed.
    """

    def __init__(self, latent_dim: int, core: int, block_width: int, sharp: int = False) -> None:
        super().__init__(latent_dim, core, block_width, *[1] * sharp)
        self.read = Reader(latent_dim, core)
        self.sharp, self._keypoints = bool(sharp), (latent_dim - core) * sharp
        self.flow = Flow(self.read.width + block_width + self._keypoints, PLAN_BLOCKS * block_width)

    def forward(self, here: Tensor, before: Tensor, last: Tensor, target: Tensor, noise: Tensor) -> Tensor:
        """`(B, S, H, A)` plans, for `(B, D)` latents, the standardised last block, and noise for each."""
        condition = self._condition(self.read(here), self.read(before), last, self.read(target))
        return self.flow.sample(condition, noise, EULER_STEPS).unflatten(-1, (PLAN_BLOCKS, -1))

    def _condition(self, here: Tensor, before: Tensor, last: Tensor, target: Tensor) -> Tensor:
        moves = [(target - here)[..., self.read.core :]] if self._keypoints else []
        return torch.cat([self.read.situation(here, before, target), last, *moves], -1)

    @property
    def network(self) -> Self:
        return self

    @classmethod
    def fit(
        cls,
        recorded: Hindsight,
        core: int,
        steps: int,
        seed: int,
        device: torch.device,
        start: Self | None = None,
        progress: Progress | None = None,
        sharp: bool = True,
        landing: Landing | None = None,
    ) -> Self:
        """A new one, or a copy of `start`. With `progress`, it learns the better half of the moves."""
        sizes = recorded.latents.shape[1], core, recorded.blocks.shape[1], sharp
        prior = recorded.network(start, seed, cls, *sizes)
        latents, blocks = prior.read(recorded.latents).to(device), recorded.blocks.to(device)
        examples = prior.read(progress.examples).to(device) if progress else latents
        landed, still = (int(landing.share * BATCH), landing.still.to(device)) if landing else (0, blocks[0])

        def loss(rng: np.random.Generator) -> Tensor:
            rows, left, has_past = drawn = recorded.starts(BATCH * (2 if progress else 1), rng)
            if progress:
                before, after = progress.distances[[rows, rows + np.minimum(left, PLAN_BLOCKS)]]
                rows, left, has_past = (one[np.argsort(after - before)[:BATCH]] for one in drawn)
            seen, far = has_past & (rng.random(BATCH) >= FRESH_SHARE), rng.random(BATCH) < FAR_SHARE
            near = rng.integers(*NEAR_TARGETS, size=BATCH, endpoint=True)
            gaps = np.where(far, rng.geometric(1 / FAR_TARGET, BATCH), near)
            target = latents[rows + np.minimum(left, gaps)]
            if prior.sharp:  # a subgoal comes with the keypoints of the goal beyond it
                gaps += rng.geometric(1 / FAR_TARGET, BATCH) * (rng.random(BATCH) < SUBGOAL_SHARE)
                target[:, core:] = latents[rows + np.minimum(left, gaps), core:]
            # Some targets are exact, as a goal is.
            roughness = latents.new_tensor(TARGET_NOISE * rng.uniform(-0.5, 1.5, (BATCH, 1)).clip(0, 1))
            if progress:
                own = torch.from_numpy(rng.random((BATCH, 1)) < OWN_SHARE).to(device)
                target = torch.where(own, examples[rng.integers(len(examples), size=BATCH)], target)
                roughness = roughness * ~own
            # A few of these are whole blocks, and a few are at the goal already.
            part = latents.new_tensor(rng.uniform(-0.05, 1.05, (landed, 1)).clip(0, 1))
            target[:landed] = latents[rows[:landed]].lerp(latents[rows[:landed] + 1], part)
            roughness[:landed] *= LANDING_NOISE
            shift = LATENT_NOISE * normal_like(target, rng)
            target[:, :core] += (roughness * normal_like(target, rng))[:, :core]
            last = blocks[rows] * latents.new_tensor(seen[:, None])
            condition = prior._condition(latents[rows] + shift, latents[rows - seen] + shift, last, target)
            plans = blocks[rows[:, None] + np.minimum(left[:, None], np.arange(1, PLAN_BLOCKS + 1))]
            plans[:landed, 0], plans[:landed, 1:] = still.lerp(plans[:landed, 0], part), still
            errors = prior.flow.errors(condition, plans.flatten(1), rng, prior.sharp).view_as(plans)
            return (errors * errors.new_tensor(BLOCK_WEIGHTS)[:, None] if prior.sharp else errors).mean()

        descend("prior", prior.to(device), loss, steps, seed)
        return prior


class FlowSearch:
    """Draws `rollouts` plans from the prior, and takes the one whose predicted end costs least.

    With none, it takes one plan from near the middle of the prior, and asks nothing of the world model.
    """

    def __init__(self, prior: FlowPrior, rollouts: int, execute: int) -> None:
        self._prior, self._rollouts, self.execute = prior, rollouts, min(execute, PLAN_BLOCKS)

    def __call__(self, problem: Problem) -> Tensor:
        here, before = problem.context[:, -1], problem.context[:, -2:][:, 0]
        last = (problem.last_action - problem.mean) / problem.std * (here != before).any(-1, keepdim=True)
        noise = draw_noise((self._rollouts or 1, self._prior.flow.values), problem.generators, here.device)
        drawn = self._prior(here, before, last, problem.target, noise * (RANKED if self._rollouts else ALONE))
        plans = problem.feasible(drawn[:, :, : problem.horizon] * problem.std + problem.mean)
        if not self._rollouts:
            return plans[:, 0]
        return plans.take_along_dim(problem.score(plans).argmin(1)[:, None, None, None], dim=1)[:, 0]
