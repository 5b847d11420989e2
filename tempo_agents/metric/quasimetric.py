"""An asymmetric distance that is trained toward the fewest steps between two latents."""

import torch
from torch import Tensor, nn

from tempo_agents.metric.temporal import TemporalMetric

EXPECTILE = 0.02  # the weight of a distance that is under its recorded gap; one over it has the rest


class Quasimetric(TemporalMetric):
    """A distance that obeys the triangle inequality and may differ by direction.

    It has F_phi's network. Half of the outputs give a Euclidean distance, and the other half add the largest
    rise of any of them, as in a metric residual network. A recorded gap only bounds the fewest steps from
    above, so the loss is a low expectile, and the triangle inequality joins the ways of different episodes.
    """

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """From `first` to `second`, in units of `kappa` steps."""
        both_ways, one_way = (self(second) - self(first)).chunk(2, dim=-1)
        return torch.linalg.vector_norm(both_ways, dim=-1) + one_way.relu().amax(-1)

    def loss(self, distances: Tensor, gaps: Tensor) -> Tensor:
        """An expectile regression on the gaps, near and far."""
        targets = gaps / self.kappa
        weights = torch.where(distances < targets, EXPECTILE, 1 - EXPECTILE)
        return (weights * nn.functional.smooth_l1_loss(distances, targets, reduction="none")).mean()
