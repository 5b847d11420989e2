"""Subgoals that a generative model proposes, and the agent's cost chooses among."""

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tempo_agents.networks import Flow, Reader, Sized, batch_size, descend, normal_like
from tempo_agents.planning.costs import TempoCost
from tempo_agents.prior.flow_examples import FAR_TARGET, FRESH_SHARE, LATENT_NOISE
from tempo_agents.prior.hindsight import Hindsight
from tempo_agents.subgoals.contrastive import TimeContrastive

AHEAD, EULER_STEPS = 5, 6  # blocks from the present to a subgoal, and steps of the flow
STRANGERS = 0.1  # the share of goals from other episodes, so that an unfamiliar goal gets varied proposals
CONTRAST = 0.5  # the weight of the time-contrastive distance, beside one in units of kappa steps


class Proposer(Sized):
    """Flow matching of how the latent's core changes in the next few blocks, on the way to a goal.

    One that is to `retrace` also learns from retraced starts, and has a `contrastive` distance to rank by.
    """

    def __init__(self, latent_dim: int, core: int, retrace: int = False) -> None:
        super().__init__(latent_dim, core, *[1] * retrace)
        self.read = Reader(latent_dim, core)
        self.flow = Flow(self.read.width, core)
        self.contrastive = TimeContrastive(core) if retrace else None

    def forward(self, here: Tensor, before: Tensor, goal: Tensor, noise: Tensor) -> Tensor:
        """`(S, D)` subgoals, for `(D,)` latents and `(S, core)` noise. Past the core they are the goal."""
        core = self.read.core
        changes = self.flow.sample(
            self.read.situation(*map(self.read, (here, before, goal))), noise, EULER_STEPS
        )
        return torch.cat(
            [here[:core] + changes * self.read.spread[:core], goal[core:].expand(len(noise), -1)], 1
        )

    @classmethod
    def fit(
        cls,
        recorded: Hindsight,
        core: int,
        steps: int,
        seed: int,
        device: torch.device,
        start: Self | None = None,
        muon: bool = False,
        retrace: bool = False,
    ) -> Self:
        """A new one, or a copy of `start` that has learned more."""
        proposer = recorded.network(start, seed, cls, recorded.latents.shape[1], core, retrace).to(device)
        if proposer.contrastive:
            cores = proposer.read(recorded.latents.to(device))[:, :core]
            proposer.contrastive.fit(recorded, cores, steps, seed)
            recorded = recorded.retraced(core, seed)
        latents, size = proposer.read(recorded.seen.to(device)), batch_size(muon)

        def loss(rng: np.random.Generator) -> Tensor:
            rows, left, has_past = recorded.starts(size, rng)
            seen, strangers = has_past & (rng.random(size) >= FRESH_SHARE), rng.random(size) < STRANGERS
            gaps = np.minimum(left, np.where(strangers, AHEAD, rng.geometric(1 / FAR_TARGET, size)))
            goal = latents[np.where(strangers, rng.integers(len(recorded.latents), size=size), rows + gaps)]
            shift, miss = LATENT_NOISE * normal_like(torch.stack([goal, goal]), rng)
            now = recorded.as_seen(rows, rng)
            situation = proposer.read.situation(
                latents[now] + shift, latents[now - seen] + shift, goal + miss
            )
            changes = (latents[rows + np.minimum(gaps, AHEAD)] - latents[now])[:, :core]
            return proposer.flow.errors(situation, changes, rng).mean()

        descend("subgoals", proposer.flow, loss, steps, seed, muon)
        return proposer


class ProposedSubgoals:
    """Before each plan it draws `proposals` subgoals, and aims at the one that costs least to go on from.

    The proposer learned from the latent of one block before, so it is told that only with `every_block`.
    """

    def __init__(self, proposer: Proposer, cost: TempoCost, proposals: int, every_block: bool) -> None:
        self._proposer, self._cost, self._proposals = proposer, cost, proposals
        self._every_block = every_block

    def start(self, generator: torch.Generator, before: Tensor | None = None) -> Self:
        episode = copy.copy(self)
        episode._generator, episode._before = generator, before
        return episode

    def aim(self, latent: Tensor, goal: Tensor) -> Tensor:
        noise = torch.randn(self._proposals, self._proposer.flow.values, generator=self._generator)
        before = self._before if self._every_block and self._before is not None else latent
        self._before = latent
        drawn = self._proposer(latent, before, goal, noise.to(latent.device))
        ends = drawn[None, :, None]
        costs, read = self._cost(ends, ends[..., :0], goal[None]), self._proposer.read
        if contrastive := self._proposer.contrastive:
            apart = contrastive(read(drawn)[:, : read.core], read(goal)[: read.core])
            costs = costs.sqrt() / self._cost.metric.displacement + self._cost.weight * CONTRAST * apart
        return drawn[costs.argmin(1)][0]

    _generator: torch.Generator
    _before: Tensor | None
