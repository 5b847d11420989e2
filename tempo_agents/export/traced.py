"""An agent's own stages as functions of tensors alone, which is what torch can trace."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tempo_agents.decision import Decider
from tempo_agents.export.senses import model_frames
from tempo_agents.metric.protocol import distance
from tempo_agents.planning.staying import path_cost
from tempo_agents.subgoals.proposed import ProposedSubgoals


class GivenNoise(TorchFunctionMode):
    """Inside it, `torch.randn` gives the next values of `noise`. With none it gives zeros, and counts."""

    def __init__(self, noise: Tensor | None) -> None:
        super().__init__()
        self.noise, self.used = noise, 0

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.randn:
            return func(*args, **kwargs or {})
        shape = args if isinstance(args[0], int) else args[0]
        first, self.used = self.used, self.used + math.prod(shape)
        return torch.zeros(shape) if self.noise is None else self.noise[first : self.used].reshape(shape)


class GoalEncoder(nn.Module):
    """From `(K, H, W, 3)` pictures of the first camera to their latents."""

    def __init__(self, decider: Decider) -> None:
        super().__init__()
        self.model: Any = decider.parts.world_model
        self._tiles = decider.parts.sensors.tiles

    def forward(self, goal: Tensor) -> Tensor:
        return self.model.encoder(model_frames([goal], [], self._tiles, self.model.image_size))


class BlockStart(nn.Module):
    """What `act` does at the start of a block: observe, and if the plan has run out, aim and plan.

    An episode's state is one vector, of zeros at first. It starts with the block to execute.
    """

    def __init__(self, decider: Decider) -> None:
        super().__init__()
        parts, settings, self._decider = decider.parts, decider.settings, decider
        self.model: Any = parts.world_model
        learned = (parts.metric, parts.prior, parts.proposer)
        self.learned = nn.ModuleList(one for one in learned if isinstance(one, nn.Module))
        context, latent = self.model.context_length, parts.metric.latent_dim
        width = decider.block * decider.axes
        self._shapes = {
            "plan": (getattr(decider.stages.search, "execute", settings.execute), width),
            "left": (1,),  # blocks of the plan after its first
            "begun": (1,),
            "context": (context, latent),
            "blocks": (context, width),
            "before": (latent,),  # at the last decision
            "warm": (settings.horizon, width),
        }
        self.sizes = list(map(math.prod, self._shapes.values()))

    def forward(self, state: Tensor, goals: Tensor, noise: Tensor, *sensors: Tensor) -> Tensor:
        with GivenNoise(noise):
            return self.advanced(state, goals, *sensors)

    def advanced(self, state: Tensor, goals: Tensor, *sensors: Tensor) -> Tensor:
        decider = self._decider
        plan, left, begun, context, blocks, before, warm = (
            one.reshape(shape)
            for one, shape in zip(state.split(self.sizes), self._shapes.values(), strict=True)
        )
        cameras, vectors = (
            [one[None] for one in sensors if one.ndim == 3],
            [v for v in sensors if v.ndim == 1],
        )
        seen = self.model.encoder(
            model_frames(cameras, vectors, decider.parts.sensors.tiles, self.model.image_size)
        )
        context = torch.where(begun > 0, torch.cat([context[1:], seen]), seen)
        blocks, here = torch.cat([blocks[1:], plan[:1]]), seen[0]

        nearest = distance(decider.parts.metric, here, goals).argmin(0, keepdim=True)
        target = goals.index_select(0, nearest)[0]
        if isinstance(subgoals := decider.stages.subgoals, ProposedSubgoals):
            target = subgoals.start(torch.default_generator, torch.where(begun > 0, before, here)).aim(
                here, target
            )
        memory = {"warm start": warm}
        episode: Any = SimpleNamespace(
            context=list(context),
            blocks=list(blocks),
            target=target,
            path=[],
            search_memory=memory,
            generator=None,
        )
        problem = decider.planner.problem(decider.cost, [episode], 1, [])
        fresh = problem.feasible(decider.stages.search(problem))[0, : len(plan)]

        due = searched = left == 0
        plan, left = (
            torch.where(due, fresh, torch.cat([plan[1:], plan[:1]])),
            torch.where(due, len(plan), left),
        )
        if decider.settings.stay:
            episode.target, stays = decider.nearest_example(here, goals)
            stays = stays & (begun > 0) if decider.staying.repeats else stays
            plan = torch.where(
                stays, decider.staying(decider.planner.problem(path_cost, [episode], 1, []))[0], plan
            )
            left, due, searched = torch.where(stays, 1, left), due | stays, due & ~stays
        after = (
            plan,
            left - 1,
            torch.ones(1),
            context,
            blocks,
            torch.where(due, here, before),
            torch.where(searched, memory["warm start"], warm),
        )
        return torch.cat([one.flatten() for one in after])
