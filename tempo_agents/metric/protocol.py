"""What TEMPO asks of a distance, and the calls that hold any distance to it."""

from typing import Any, Protocol

import torch
from torch import Tensor

from tempo_agents.metric.temporal import TemporalMetric
from tempo_datasets.errors import InputError


class Metric(Protocol):
    """A torch module that says how far a goal is.

    It may also define `loss(distances, gaps)`, which is equation 4 by default. Its arguments are the
    distances of a batch of pairs, and the env steps from each pair's first frame to its second. Fitting sets
    the attributes `latent_dim`, `kappa` and `max_gap` on the module, and the buffer `displacement`.
    """

    def distance(self, here: Tensor, goal: Tensor, /) -> Tensor:
        """Two `(..., D)` tensors to `(...)`, in units of `kappa` steps. It may be asymmetric."""


def is_euclidean(metric: Any) -> bool:
    """Whether the distance is that between the module's outputs for the two latents."""
    return getattr(metric.distance, "__func__", None) is TemporalMetric.distance


def distance(metric: Any, here: Tensor, goal: Tensor) -> Tensor:
    """The metric's distance, for shapes that broadcast."""
    if not (is_euclidean(metric) or getattr(metric, "broadcasts", False)):
        here, goal = torch.broadcast_tensors(here, goal)
    found = metric.distance(here, goal)
    if found.shape != (expected := torch.broadcast_shapes(here.shape, goal.shape)[:-1]):
        raise InputError(
            f"distance must give one number a pair, of shape {tuple(expected)}, got {tuple(found.shape)}."
        )
    return found


def squared_distance(metric: Any, here: Tensor, goal: Tensor) -> Tensor:
    if is_euclidean(metric):
        return (metric(here) - metric(goal)).square().sum(-1)
    return distance(metric, here, goal).square()
