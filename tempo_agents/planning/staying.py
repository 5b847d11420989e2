"""The search of `stay=True`, which takes over once the agent is all but at its goal."""

import torch
from torch import Tensor

from tempo_agents.planning.problem import Problem

NEAR = 0.35  # of the latent's arrival radius
WAYS_AN_AXIS, MOST_WAYS = 4, 24  # directions, each of which is tried both ways
SIZES = 0.1, 0.3, 0.8  # of a move, in spreads of the actions
TRUST = 0.8  # a move must cost under this share of holding still, or the model's errors would make it fidget


class Staying:
    """Visual servoing: holds still for a block, unless the model says that a small move ends much nearer.

    Each move is followed by a still block, so that it is not credited with passing through the goal.
    """

    def __init__(self, axes: int, repeats: bool) -> None:
        """A robot is held by its last action if it `repeats`, and otherwise by 0."""
        ways = torch.randn(
            min(WAYS_AN_AXIS * axes, MOST_WAYS), axes, generator=torch.Generator().manual_seed(0)
        )
        self._moves = torch.cat(
            [torch.zeros(1, axes), *(size * way for size in SIZES for way in (ways, -ways))]
        )
        self._weights = torch.ones(len(self._moves))
        self._weights[0], self.repeats = TRUST, repeats

    def __call__(self, problem: Problem) -> Tensor:
        axes, steps = problem.action_dim, len(problem.std) // problem.action_dim
        still = problem.last_action[:, None, -axes:].repeat(1, 1, steps) * self.repeats
        moves = problem.feasible(still + self._moves.to(still).repeat(1, steps) * problem.std)
        plans = torch.stack([moves, moves if self.repeats else problem.feasible(0 * moves)], 2)
        costs = problem.cost(problem.rollout(plans), plans) * self._weights.to(still)
        return plans.take_along_dim(costs.argmin(1)[:, None, None, None], dim=1)[:, 0, :1]


def path_cost(path: Tensor, candidates: Tensor, goal: Tensor) -> Tensor:
    """The squared latent distance, since a learned one is too coarse within a block of the goal."""
    return (path - goal[:, None, None]).square().sum((-2, -1))
