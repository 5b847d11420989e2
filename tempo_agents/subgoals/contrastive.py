"""A time-contrastive distance, which tells how far things are from their places wherever the robot is.

Moving a thing again takes as long for a small miss as for a large one, so a count of steps cannot tell.
"""

import numpy as np
import torch
from torch import Tensor, nn

from tempo_agents.networks import BATCH, descend, mlp, normal_like
from tempo_agents.prior.hindsight import Hindsight

HIDDEN, VALUES = 64, 8
WITHIN = 4  # blocks between the latents of a pair: time enough for the robot to move, and for little else
NOISE, SHARPNESS = 0.05, 2.0


class TimeContrastive(nn.Module):
    """It grows as a logarithm, so it decides among near misses, and hardly among far ones."""

    def __init__(self, core: int) -> None:
        super().__init__()
        self.embed = mlp(core, HIDDEN, VALUES)

    def forward(self, here: Tensor, goal: Tensor) -> Tensor:
        """Between standardised cores."""
        return (self.embed(here) - self.embed(goal)).square().sum(-1).log1p()

    def fit(self, recorded: Hindsight, cores: Tensor, steps: int, seed: int) -> None:
        """By InfoNCE. Half of the pairs begin an episode, as the robot's pose there is rare, and a goal's."""
        lengths = recorded.lengths.numpy()
        firsts, own = lengths.cumsum() - lengths, torch.arange(BATCH, device=cores.device)

        def loss(rng: np.random.Generator) -> Tensor:
            rows, left, _ = recorded.starts(BATCH, rng)
            chosen = rng.integers(len(lengths), size=BATCH // 2)
            rows[: len(chosen)], left[: len(chosen)] = firsts[chosen], lengths[chosen] - 1
            later = rows + np.minimum(left, rng.integers(1, WITHIN, size=BATCH, endpoint=True))
            pairs = torch.stack([cores[rows], cores[later]])
            here, there = pairs + NOISE * normal_like(pairs, rng)
            return nn.functional.cross_entropy(-SHARPNESS * self(here[:, None], there), own)

        descend("contrast", self, loss, steps, seed)
