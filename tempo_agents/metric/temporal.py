"""F_phi and equation 4."""

import torch
from torch import Tensor, nn

from tempo_datasets.errors import require_whole

HIDDEN, EMBEDDING = 256, 64
HINGE_WEIGHT = 0.5
# A row of patch tokens is mostly constant, and too wide for Adam at the paper's rate.
WIDEST_LATENT, COMPONENTS = 1024, 128


class TemporalMetric(nn.Module):
    """A map of the frozen latent in which `kappa` steps have unit length, up to `max_gap` steps."""

    displacement: Tensor  # the median length of the latent's own change over `kappa` steps
    centre: Tensor
    axes: Tensor

    def __init__(
        self, latent_dim: int, kappa: int = 25, max_gap: int = 75, components: int | None = None
    ) -> None:
        """With `components`, the MLP reads that many principal components, which `set_axes` fixes."""
        super().__init__()
        require_whole(1, latent_dim=latent_dim, kappa=kappa, max_gap=max_gap)
        self.latent_dim, self.kappa, self.max_gap = latent_dim, kappa, max_gap
        self.components = components
        if components:
            self.register_buffer("centre", torch.zeros(latent_dim))
            self.register_buffer("axes", torch.zeros(latent_dim, components))
        self.layers = nn.Sequential(
            nn.Linear(components or latent_dim, HIDDEN),
            nn.SiLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.SiLU(),
            nn.Linear(HIDDEN, EMBEDDING),
        )
        self.register_buffer("displacement", torch.ones(()))

    def forward(self, latents: Tensor) -> Tensor:
        return self.layers((latents - self.centre) @ self.axes if self.components else latents)

    def set_axes(self, latents: Tensor) -> None:
        """The components keep their proportions, and have unit spread on average."""
        centre, count = latents.mean(0), min(self.axes.shape[1], len(latents))
        _, lengths, axes = torch.pca_lowrank(latents - centre, count, center=False)
        self.centre.copy_(centre)
        self.axes[:, :count] = axes / (lengths.square().mean() / len(latents)).sqrt()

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
