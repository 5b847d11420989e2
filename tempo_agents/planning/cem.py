"""The cross-entropy method of algorithm 1. It sees a function from candidates to costs, and no model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from tempo_datasets.errors import InputError, require_at_most, require_whole

Score = Callable[[Tensor], Tensor]  # (B, S, H, A) candidates to (B, S) costs
Bounds = tuple[Tensor, Tensor]
MAX_SAMPLES = 100_000


class Solver(Protocol):
    """An optimiser that sees a function from candidate plans to costs, and nothing else."""

    def __call__(
        self, score: Score, mean: Tensor, generators: Sequence[torch.Generator], bounds: Bounds | None, /
    ) -> Tensor:
        """Improve the `(B, H, A)` standardised plans `mean`. Row b draws from `generators[b]` alone."""


def draw_noise(shape: Sequence[int], generators: Sequence[torch.Generator], device: torch.device) -> Tensor:
    """Drawn on the CPU, so that it is the same on every device. From pinned memory CUDA need not wait."""
    noise = torch.stack([torch.randn(shape, generator=generator) for generator in generators])
    return noise.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else noise.to(device)


@dataclass(frozen=True)
class CEM:
    """The cross-entropy method: draw plans from a Gaussian, refit it to the best, and return its mean."""

    samples: int = 300
    iterations: int = 30
    elites: int = 30

    def __post_init__(self) -> None:
        require_whole(1, samples=self.samples, iterations=self.iterations, elites=self.elites)
        if self.elites > self.samples:
            raise InputError(
                f"elites={self.elites} is more than samples={self.samples}. "
                "Elites are the best of the samples, so lower elites or raise samples."
            )
        require_at_most(MAX_SAMPLES, samples=self.samples)

    def __call__(
        self, score: Score, mean: Tensor, generators: Sequence[torch.Generator], bounds: Bounds | None = None
    ) -> Tensor:
        std = torch.ones_like(mean)
        for _ in range(self.iterations):
            noise = draw_noise((self.samples, *mean.shape[1:]), generators, mean.device)
            candidates = mean[:, None] + std[:, None] * noise
            if bounds is not None:
                candidates = candidates.clamp(*bounds)
            best = score(candidates).topk(self.elites, dim=1, largest=False).indices
            elites = candidates.take_along_dim(best[:, :, None, None], dim=1)
            mean = elites.mean(dim=1)
            std = (elites - mean[:, None]).square().mean(dim=1).sqrt()
        return mean
