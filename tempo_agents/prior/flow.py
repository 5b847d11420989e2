"""An action prior that draws whole plans by flow matching, and the search that chooses among them."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from tempo_agents.networks import Flow, Reader, Sized, batch_size, descend
from tempo_agents.planning.cem import draw_noise
from tempo_agents.planning.problem import Problem
from tempo_agents.prior.flow_examples import LATENT_NOISE, PLAN_BLOCKS, FlowExamples, Landing, Progress
from tempo_agents.prior.hindsight import Hindsight

EULER_STEPS = 4
AMONG_OTHERS, ALONE = 1.0, 0.5  # the usual temperatures of plans that are ranked, and of one that is not
BLOCK_WEIGHTS = (2.4, 0.4, 0.2)  # in a sharp prior's loss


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
        noise: float = LATENT_NOISE,
        muon: bool = False,
    ) -> Self:
        """A new one, or a copy of `start`."""
        sizes = recorded.latents.shape[1], core, recorded.blocks.shape[1], sharp
        prior = recorded.network(start, seed, cls, *sizes)
        size = batch_size(muon)
        examples = FlowExamples(recorded, prior.read, device, prior.sharp, progress, landing, noise, size)

        def loss(rng: np.random.Generator) -> Tensor:
            here, before, last, target, plans = examples.draw(rng)
            condition = prior._condition(here, before, last, target)
            errors = prior.flow.errors(condition, plans.flatten(1), rng, prior.sharp).view_as(plans)
            return (errors * errors.new_tensor(BLOCK_WEIGHTS)[:, None] if prior.sharp else errors).mean()

        descend("prior", prior.to(device), loss, steps, seed, muon)
        return prior


class FlowSearch:
    """Draws `rollouts` plans from the prior, and takes the one whose predicted end costs least.

    With none, it takes one plan from near the middle of the prior, and asks nothing of the world model.
    """

    def __init__(self, prior: FlowPrior, rollouts: int, execute: int, temperature: float | None) -> None:
        self._temperature = (AMONG_OTHERS if rollouts else ALONE) if temperature is None else temperature
        self._prior, self._rollouts, self.execute = prior, rollouts, min(execute, PLAN_BLOCKS)

    def __call__(self, problem: Problem) -> Tensor:
        here, before = problem.context[:, -1], problem.context[:, -2:][:, 0]
        last = (problem.last_action - problem.mean) / problem.std * (here != before).any(-1, keepdim=True)
        noise = draw_noise((self._rollouts or 1, self._prior.flow.values), problem.generators, here.device)
        drawn = self._prior(here, before, last, problem.target, noise * self._temperature)
        plans = problem.feasible(drawn[:, :, : problem.horizon] * problem.std + problem.mean)
        if not self._rollouts:
            return plans[:, 0]
        return plans.take_along_dim(problem.score(plans).argmin(1)[:, None, None, None], dim=1)[:, 0]
