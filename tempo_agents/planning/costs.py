"""Equations 2 and 5."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from tempo_agents.metric import TemporalMetric


class Cost(Protocol):
    def __call__(self, path: Tensor, candidates: Tensor, goal: Tensor, /) -> Tensor:
        """`(B, S, H, D)` latents, `(B, S, H, A)` actions in the env's units and `(B, D)` to `(B, S)`."""


@dataclass(frozen=True)
class TempoCost:
    metric: TemporalMetric
    weight: float = 0.5
    running_weight: float = 0.0
    action_weight: float = 0.0

    def __call__(self, path: Tensor, candidates: Tensor, goal: Tensor) -> Tensor:
        end, goal = path[:, :, -1], goal[:, None]
        cost = (end - goal).square().sum(-1)
        if self.weight:
            temporal = (self.metric(end) - self.metric(goal)).square().sum(-1)
            cost = (1 - self.weight) * cost + self.weight * self.metric.displacement.square() * temporal
        if self.running_weight:
            cost = cost + self.running_weight * (path[:, :, :-1] - goal[:, None]).square().sum((-2, -1))
        if self.action_weight:
            cost = cost + self.action_weight * candidates.square().sum((-2, -1))
        return cost
