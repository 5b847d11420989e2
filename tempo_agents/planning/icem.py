"""The search of `preset="fast"`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tempo_agents.planning.cem import CEM, Bounds, Score, draw_noise
from tempo_datasets.actions import ActionStats


@dataclass(frozen=True)
class ICEM:
    """iCEM, the improved cross-entropy method: coloured noise, kept elites and a shrinking population."""

    spreads: tuple[float, ...]  # of the first noise, for each axis of the action
    populations: tuple[int, ...]
    elites: int
    smoothness: float = 1.0  # the noise's power falls as the frequency to this power
    momentum: float = 0.3

    @classmethod
    def in_place_of(cls, paper: CEM, actions: ActionStats) -> "ICEM":
        """The search that replaces a CEM. For 300 x 30, it has 9 populations from 110 down to 45."""
        elites, rounds = math.ceil(paper.elites / 4), math.ceil(paper.iterations * 9 / 30)
        sizes = paper.samples / 300 * np.geomspace(110, 45, rounds)
        # Smooth noise holds an action for long, and a model is least sure of one held beyond the bounds.
        spreads = np.minimum(1, np.subtract(actions.high, actions.low) / actions.std / 4).tolist()
        return cls(tuple(spreads), tuple(max(elites, round(size)) for size in sizes.tolist()), elites)

    def __call__(
        self, score: Score, mean: Tensor, generators: Sequence[torch.Generator], bounds: Bounds | None = None
    ) -> Tensor:
        batch, steps = len(mean), mean[0].numel() // len(self.spreads)
        waves, start = self._waves(steps, mean.device), mean[:, None]
        centre = mean.new_zeros(batch, 1, steps, len(self.spreads))
        spread = torch.tensor(self.spreads).to(mean.device).expand_as(centre)
        kept, kept_costs = centre[:, :0], mean.new_zeros(batch, 0)

        def plans(amplitudes: Tensor) -> Tensor:
            candidates = start + (waves @ amplitudes).reshape(batch, -1, *mean.shape[1:])
            return candidates if bounds is None else candidates.clamp(*bounds)

        for population in self.populations:
            drawn = centre + spread * draw_noise((population, *centre.shape[2:]), generators, mean.device)
            costs, drawn = torch.cat([kept_costs, score(plans(drawn))], 1), torch.cat([kept, drawn], 1)
            kept_costs, best = costs.topk(self.elites, dim=1, largest=False)
            kept = drawn.take_along_dim(best[:, :, None, None], dim=1)
            centre = kept.mean(1, keepdim=True)
            spread = kept.std(1, correction=0, keepdim=True).lerp(spread, self.momentum)
        return plans(centre)[:, 0]

    def _waves(self, steps: int, device: torch.device) -> Tensor:
        """`(steps, steps)` cosines, the slow ones strongest, whose random sum has a variance of 1."""
        count = torch.arange(steps, device=device)
        waves = torch.cos(math.pi * (count[:, None] + 0.5) * count / steps)
        waves = waves / waves.norm(dim=0) * (count + 1) ** (-self.smoothness / 2)
        return waves / waves.square().sum(1).mean().sqrt()
