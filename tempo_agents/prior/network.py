"""The action prior's network."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from tempo_agents.metric.components import components_for, principal_axes
from tempo_agents.networks import MODES, WIDTH, Mixture

DEPTH = 3


class ActionPrior(nn.Module):
    """A goal-conditioned mixture model of the next standardised action block.

    It reads the present latent, the one before, the block between them and a goal, and is never told how far
    the goal is.
    """

    centre: Tensor
    spread: Tensor
    stride: Tensor  # the usual size of the latent's change in one block
    axes: Tensor

    def __init__(self, latent_dim: int, block_width: int) -> None:
        super().__init__()
        self.components = components_for(latent_dim)
        read = self.components or latent_dim
        for name, value in (("centre", torch.zeros(latent_dim)), ("spread", 1.0), ("stride", 1.0)):
            self.register_buffer(name, torch.as_tensor(value))
        if self.components:
            self.register_buffer("axes", torch.zeros(latent_dim, read))
        self.trunk = nn.Sequential()
        for inputs, outputs in pairwise([4 * read + block_width, *[WIDTH] * DEPTH]):
            self.trunk.extend([nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.SiLU()])
        self.actions = nn.Linear(WIDTH, MODES * (1 + 2 * block_width))
        self.subgoals: nn.Linear | None = None  # a second head, which only a stored prior may have

    def set_scale(self, latents: Tensor, later: Tensor) -> None:
        """Standardise the inputs by `(N, D)` recorded latents, and those one block `later`."""
        self.centre.copy_(latents.mean(0))
        if self.components:
            self.axes.copy_(principal_axes(latents - self.centre, self.components))
        else:
            self.spread.copy_((latents - self.centre).square().mean().sqrt())
        self.stride.copy_((self.read(later) - self.read(latents)).square().mean().sqrt().clamp(min=1e-6))

    def read(self, latents: Tensor) -> Tensor:
        """Latents as the network takes them."""
        return (
            (latents - self.centre) @ self.axes if self.components else (latents - self.centre) / self.spread
        )

    def features(self, here: Tensor, before: Tensor, last: Tensor, goal: Tensor) -> Tensor:
        """What a head starts from, for latents that have been `read`."""
        return self.trunk(torch.cat([here, (here - before) / self.stride, goal, goal - here, last], dim=-1))

    def forward(self, here: Tensor, before: Tensor, last: Tensor, goal: Tensor) -> Mixture:
        """The next block's distribution, for `(..., D)` latents and the standardised `last` block."""
        return Mixture.of(
            self.actions(self.features(self.read(here), self.read(before), last, self.read(goal)))
        )
