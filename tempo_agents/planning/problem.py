"""What a search is given, and how a solver becomes a search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from tempo_agents.planning.cem import Bounds, Solver
from tempo_datasets.errors import InputError


@dataclass(frozen=True)
class Problem:
    """One decision for a batch of B envs. Actions are blocks of A values, in the env's units.

    Attributes:
        context: `(B, C, D)`, the newest latents, one block apart and oldest first.
        past_actions: `(B, C - 1, A)`, the blocks that were executed between them.
        target: `(B, D)`, the latent to get to: the goal's, or a subgoal.
        bounds: The least and the greatest block, each `(A,)`.
        rollout: From `(B, S, H, A)` candidate plans to the `(B, S, H, D)` latents that the model predicts.
            It takes `context` and `past_actions` as further arguments, to start from somewhere else.
        cost: From those latents and the candidates to `(B, S)` costs.
        horizon: H, the blocks in a plan.
        action_dim: The axes of one env action. A block joins several, in time order.
        mean: `(A,)`, the mean of the recorded blocks.
        std: `(A,)`, their standard deviation.
        last_action: `(B, A)`, the block that led to the newest latent, which is 0 at an episode's start.
        clamp: Whether `score` holds candidates within the bounds.
        generators: A random stream for each env, on the CPU. Row b should draw from `generators[b]` alone.
        memory: A dict for each env, which lasts as long as its episode and its goal.
        discrete: Whether actions are whole numbers, which `score` and the agent then round to.
    """

    context: Tensor
    past_actions: Tensor
    target: Tensor
    bounds: Bounds
    rollout: Callable[..., Tensor]
    cost: Callable[[Tensor, Tensor], Tensor]
    horizon: int
    action_dim: int
    mean: Tensor
    std: Tensor
    last_action: Tensor
    clamp: bool
    generators: Sequence[torch.Generator]
    memory: Sequence[dict[str, Any]]
    discrete: bool = False

    def feasible(self, candidates: Tensor) -> Tensor:
        """The nearest actions that the env takes."""
        return (candidates.round() if self.discrete else candidates).clamp(*self.bounds)

    def score(self, candidates: Tensor) -> Tensor:
        """The `(B, S)` costs of `(B, S, H, A)` candidates."""
        candidates = self.feasible(candidates) if self.clamp or self.discrete else candidates
        return self.cost(self.rollout(candidates), candidates)


class Search(Protocol):
    """The stage that finds a plan. An attribute `execute` sets how many of its blocks the agent takes."""

    def __call__(self, problem: Problem, /) -> Tensor:
        """The `(B, H, A)` plans, in the env's units. They may be shorter than the horizon."""


@dataclass(frozen=True)
class SolverSearch:
    """A solver as a search: it works on standardised actions, and starts from the rest of the last plan."""

    solver: Solver
    execute: int
    clip: bool

    def __call__(self, problem: Problem) -> Tensor:
        mean, std = problem.mean, problem.std
        blank = mean.new_zeros(problem.horizon, len(mean))
        start = torch.stack([memory.get("warm start", blank) for memory in problem.memory])
        low, high = ((bound - mean) / std for bound in problem.bounds)
        best = self.solver(
            lambda standardised: problem.score(standardised * std + mean),
            start,
            problem.generators,
            (low, high) if self.clip else None,
        )
        if best.shape != start.shape:
            raise InputError(
                f"A solver must return (B, H, A) = {tuple(start.shape)}, got {tuple(best.shape)}."
            )
        for memory, plan in zip(problem.memory, best, strict=True):
            memory["warm start"] = torch.cat([plan[self.execute :], blank[: self.execute]])
        return best * std + mean
