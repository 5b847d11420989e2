"""The costs that rank candidate plans: equations 2 and 5, or one of the user's."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import torch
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


class Redirected(nn.Module):
    """A user's cost, in which calls to the metrics that `metric` was copied from use `metric`'s weights.

    A cost may reach the metric through a closure or a global, so no copy of the cost could do this.
    """

    def __init__(self, cost: Cost, metric: nn.Module, originals: Iterable[nn.Module]) -> None:
        super().__init__()
        self.originals = nn.ModuleList(originals)
        self._held = cost, metric  # in a tuple, so that neither becomes a submodule

    def forward(self, path: Tensor, candidates: Tensor, goal: Tensor) -> Tensor:
        return self._held[0](path, candidates, goal)

    def cost(self, path: Tensor, candidates: Tensor, goal: Tensor) -> Tensor:
        present = self._held[1].state_dict()
        places = range(len(self.originals))
        swapped = {f"originals.{place}.{name}": one for place in places for name, one in present.items()}
        return torch.func.functional_call(self, swapped, (path, candidates, goal), tie_weights=False)
