"""The costs that rank candidate plans: equations 2 and 5, or one of the user's."""

import copy
import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

from torch import Tensor, nn

from tempo_agents.metric.protocol import squared_distance


class Cost(Protocol):
    """A function that gives each candidate plan a number. The search keeps the lowest."""

    def __call__(self, path: Tensor, candidates: Tensor, goal: Tensor, /) -> Tensor:
        """`(B, S, H, D)` latents, `(B, S, H, A)` actions in the env's units and `(B, D)` to `(B, S)`."""


@dataclass(frozen=True)
class TempoCost:
    """The paper's cost: a blend of the squared latent and learned distances from a plan's end to the goal."""

    metric: Any
    weight: float = 0.5
    running_weight: float = 0.0
    action_weight: float = 0.0

    def __call__(self, path: Tensor, candidates: Tensor, goal: Tensor) -> Tensor:
        return reduce(operator.add, self.terms(path, candidates, goal).values())

    def terms(self, path: Tensor, candidates: Tensor, goal: Tensor) -> dict[str, Tensor]:
        """Each weighted term by name: latent, and where they have a weight temporal, running and action."""
        end, goal = path[:, :, -1], goal[:, None]
        terms = {"latent": (1 - self.weight) * (end - goal).square().sum(-1)}
        if self.weight:
            scale = self.weight * self.metric.displacement.square()
            terms["temporal"] = scale * squared_distance(self.metric, end, goal)
        if self.running_weight:
            terms["running"] = self.running_weight * (path[:, :, :-1] - goal[:, None]).square().sum((-2, -1))
        if self.action_weight:
            terms["action"] = self.action_weight * candidates.square().sum((-2, -1))
        return terms


def holding(cost: Cost, old: nn.Module, new: nn.Module) -> Cost:
    """`cost`, or if it is an object that holds the metric `old`, a copy that holds `new`."""
    held = cost.modules() if isinstance(cost, nn.Module) else getattr(cost, "__dict__", {}).values()
    return copy.deepcopy(cost, {id(old): new}) if any(one is old for one in held) else cost
