"""A distance to one goal alone, for work that needs more precision than a distance to every goal has."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tempo_agents.metric.value import fit_value, log_value
from tempo_agents.networks import BATCH, Residual, normal_like

DISCOUNT, HOP = 0.96, 2  # for each block, and the blocks in a bootstrapped target
EXPECTILE, SLOW_RATE, NOISE = 0.7, 0.02, 0.02
BEST_SHARE, SHARPNESS = 0.02, 1.4
SAME = 0.1  # in spreads, which leaves room for a GPU's rounding


class OwnGoal(nn.Module):
    """A value function that predicts the best discounted nearness to come, read as a distance.

    Nearness is 1 where the best episodes came to, and falls off with the mismatch on the scale of a usual
    episode's best. So it grows stricter as the agent gets better. It reads the whole latent.
    """

    examples: Tensor  # the goal's latents
    centre: Tensor
    spread: Tensor
    blocks: Tensor  # in a unit of distance

    def __init__(self, examples: Tensor, blocks: float = 1.0) -> None:
        super().__init__()
        self.network = Residual(width := examples.shape[1], 1, 1).requires_grad_(False)
        scale = {"centre": torch.zeros(width), "spread": torch.ones(width), "blocks": torch.tensor(blocks)}
        for name, value in {"examples": examples.float(), **scale}.items():
            self.register_buffer(name, value)

    def has(self, goal: Tensor) -> Tensor:
        """Whether each of `(..., D)` latents is one of its examples."""
        return ((goal[..., None, :] - self.examples).abs() / self.spread).amax(-1).amin(-1) < SAME

    def forward(self, here: Tensor) -> Tensor:
        return log_value(self.network, (here - self.centre) / self.spread) / math.log(DISCOUNT) / self.blocks

    def set_scale(self, latents: Tensor) -> None:
        """By `(N, D)` recorded latents."""
        self.centre.copy_(latents.mean(0))
        self.spread.copy_((spread := latents.std(0)).clamp(min=0.1 * spread.median() + 1e-6))

    def fit(
        self, episodes: Sequence[Tensor], mismatches: Sequence[np.ndarray], steps: int, seed: int
    ) -> None:
        """From each episode's latents, one block apart, and their frames' mismatches."""
        latents = (torch.cat(list(episodes)).to(self.centre.device) - self.centre) / self.spread
        left = np.concatenate([np.arange(len(one))[::-1] for one in episodes])
        best, usual = np.quantile([one.min() for one in mismatches], [BEST_SHARE, 0.5])
        excess = (np.concatenate(mismatches) - best).clip(0) / max(usual - best, 1)
        nearness, starts = latents.new_tensor(np.exp(-SHARPNESS * excess)), np.flatnonzero(left)

        def batch(rng: np.random.Generator, value: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
            hops = np.minimum(left[rows := rng.choice(starts, BATCH)], HOP)
            wanted = latents.new_tensor(DISCOUNT**hops) * value(latents[rows + hops])
            for on in range(HOP + 1):
                wanted = wanted.maximum(DISCOUNT**on * nearness[rows + np.minimum(on, hops)])
            return latents[rows] + NOISE * normal_like(latents[rows], rng), wanted

        fit_value("own goal", self.network, batch, EXPECTILE, SLOW_RATE, steps, seed)
