"""F_phi and equation 4."""

import torch
from torch import Tensor, nn

from tempo_datasets.errors import require_whole

HIDDEN, EMBEDDING = 256, 64
HINGE_WEIGHT = 0.5


class TemporalMetric(nn.Module):
    """A map of the frozen latent in which `kappa` steps have unit length, up to `max_gap` steps."""

    displacement: Tensor  # the median length of the latent's own change over `kappa` steps

    def __init__(self, latent_dim: int, kappa: int = 25, max_gap: int = 75) -> None:
        super().__init__()
        require_whole(1, latent_dim=latent_dim, kappa=kappa, max_gap=max_gap)
        self.latent_dim, self.kappa, self.max_gap = latent_dim, kappa, max_gap
        self.layers = nn.Sequential(
            nn.Linear(latent_dim, HIDDEN),
            nn.SiLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.SiLU(),
            nn.Linear(HIDDEN, EMBEDDING),
        )
        self.register_buffer("displacement", torch.ones(()))

    def forward(self, latents: Tensor) -> Tensor:
        return self.layers(latents)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """In units of `kappa` steps."""
        return torch.linalg.vector_norm(self(first) - self(second), dim=-1)


def temporal_loss(distances: Tensor, gaps: Tensor, kappa: int, max_gap: int) -> Tensor:
    """Equation 4: regress near pairs to their gap, and push far ones past the largest target."""
    near = gaps <= max_gap
    regression = nn.functional.smooth_l1_loss(distances, gaps / kappa, reduction="none")
    hinge = (max_gap / kappa - distances).relu()
    return _mean_where(near, regression) + HINGE_WEIGHT * _mean_where(~near, hinge)


def _mean_where(mask: Tensor, values: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
