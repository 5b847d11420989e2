"""F_phi and equation 4."""

import torch
from torch import Tensor, nn

from tempo_agents.metric.components import principal_axes
from tempo_agents.metric.settings import MetricSettings
from tempo_agents.networks import mlp
from tempo_datasets.errors import require_whole


class TemporalMetric(nn.Module):
    """The paper's F_phi: a map of the latent in which `kappa` steps have unit length, up to `max_gap`."""

    displacement: Tensor  # the median length of the latent's own change over `kappa` steps
    centre: Tensor
    axes: Tensor

    def __init__(
        self,
        latent_dim: int,
        kappa: int = 25,
        max_gap: int = 75,
        components: int | None = None,
        width: int = MetricSettings.metric_width,
        outputs: int = MetricSettings.metric_dim,
    ) -> None:
        """With `components`, the MLP reads that many principal components, which `set_axes` fixes."""
        super().__init__()
        require_whole(1, latent_dim=latent_dim, kappa=kappa, max_gap=max_gap)
        self.latent_dim, self.kappa, self.max_gap = latent_dim, kappa, max_gap
        self.components = components
        if components:
            self.register_buffer("centre", torch.zeros(latent_dim))
            self.register_buffer("axes", torch.zeros(latent_dim, components))
        self.layers = mlp(components or latent_dim, width, outputs)
        self.register_buffer("displacement", torch.ones(()))

    def forward(self, latents: Tensor) -> Tensor:
        """`(..., D)` latents to their images under the map."""
        return self.layers((latents - self.centre) @ self.axes if self.components else latents)

    def set_axes(self, latents: Tensor) -> None:
        """Fix the principal components to those of `(N, D)` latents."""
        self.centre.copy_(centre := latents.mean(0))
        self.axes.copy_(principal_axes(latents - centre, self.axes.shape[1]))

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """The distance between two latents' images, in units of `kappa` steps."""
        return torch.linalg.vector_norm(self(first) - self(second), dim=-1)


def temporal_loss(
    distances: Tensor,
    gaps: Tensor,
    kappa: int,
    max_gap: int,
    hinge_weight: float = MetricSettings.hinge_weight,
) -> Tensor:
    """The paper's loss, equation 4: regress near pairs to their gap, and push far ones past `max_gap`."""
    near = gaps <= max_gap
    regression = nn.functional.smooth_l1_loss(distances, gaps / kappa, reduction="none")
    hinge = (max_gap / kappa - distances).relu()
    return _mean_where(near, regression) + hinge_weight * _mean_where(~near, hinge)


def _mean_where(mask: Tensor, values: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
