"""An agent's own stages as functions of tensors alone, which is what torch can trace."""

import math
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tempo_agents.decision import Decider
from tempo_agents.export.senses import model_frames
from tempo_agents.metric.protocol import distance
from tempo_agents.planning.costs import Cost
from tempo_agents.planning.problem import Problem
from tempo_agents.planning.retrying import Trail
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


class State(NamedTuple):
    """An episode's state. In the file it is one vector, of zeros at first."""

    plan: Tensor  # from the block to execute on
    left: Tensor  # the blocks of it after that one
    begun: Tensor
    context: Tensor
    blocks: Tensor
    before: Tensor  # the latent at the last decision
    warm: Tensor
    trail: Tensor  # flat, and empty without `retry`


def flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([one.flatten() for one in tensors])


def shaped(values: Tensor, shapes: Sequence[Sequence[int]]) -> Iterable[Tensor]:
    """The tensors that `flat` made those values of."""
    return map(torch.reshape, values.split(list(map(math.prod, shapes))), shapes)


class Branch(nn.Module):
    """A part of a decision, which the file runs only when it is due."""

    def __init__(self, decider: Decider) -> None:
        super().__init__()
        parts, self.decider = decider.parts, decider
        self.model: Any = parts.world_model
        learned = (parts.metric, parts.prior, parts.proposer)
        self.learned = nn.ModuleList(one for one in learned if isinstance(one, nn.Module))
        context, latent = self.model.context_length, parts.metric.latent_dim
        width, horizon = decider.block * decider.axes, decider.settings.horizon
        self._trail = [one.shape for one in decider.retrying.start] if decider.retrying else []
        self._shapes = (
            *((decider.execute, width), (1,), (1,)),
            *((context, latent), (context, width), (latent,), (horizon, width)),
            (sum(map(math.prod, self._trail)),),
        )
        self.size = sum(map(math.prod, self._shapes))

    def read(self, state: Tensor) -> State:
        return State(*shaped(state, self._shapes))

    def problem(self, cost: Cost, state: State, target: Tensor) -> Problem:
        episode: Any = SimpleNamespace(
            context=list(state.context),
            blocks=list(state.blocks),
            target=target,
            path=[],
            search_memory={"warm start": state.warm},
            generator=None,
        )
        return self.decider.planner.problem(cost, [episode], 1, [])


class Observe(Branch):
    """Takes in the frame that starts a block, and says whether to stay, and whether the plan has run out."""

    def forward(self, state: Tensor, goals: Tensor, *sensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        decider, old = self.decider, self.read(state)
        cameras = [one[None] for one in sensors if one.ndim == 3]
        vectors, begun = [one for one in sensors if one.ndim == 1], old.begun > 0
        seen = self.model.encoder(
            model_frames(cameras, vectors, decider.parts.sensors.tiles, self.model.image_size)
        )
        new = old._replace(
            plan=torch.cat([old.plan[1:], old.plan[:1]]),
            left=old.left - 1,
            begun=torch.ones(1),
            context=torch.cat([old.context[1:], seen]).where(begun, seen),
            blocks=torch.cat([old.blocks[1:], old.plan[:1]]),
            before=old.before.where(begun, seen[0]),
        )
        stays, run_out = torch.zeros_like(begun), old.left == 0
        if retrying := decider.retrying:
            trail = retrying.after(Trail(*shaped(old.trail, self._trail)), old.context, new.blocks, seen[0])
            backs = trail.backing > 0
            new = new._replace(
                plan=retrying.way_back(trail).flatten().where(backs, new.plan),
                left=new.left * ~backs,
                before=seen[0].where(backs, new.before),
                trail=flat(trail) * begun,
            )
            run_out = run_out & ~backs
        if decider.settings.stay:
            stays = decider.nearest_example(seen[0], goals)[1] & (
                begun if decider.staying.repeats else ~stays
            )
        return flat(new), stays, run_out


class Stay(Branch):
    def forward(self, state: Tensor, goals: Tensor) -> Tensor:
        old = self.read(state)
        target, _ = self.decider.nearest_example(here := old.context[-1], goals)
        plan = self.decider.staying(self.problem(path_cost, old, target))[0].expand_as(old.plan)
        return flat(old._replace(plan=plan, left=torch.zeros(1), before=here))


class Plan(Branch):
    """Aims and searches."""

    def forward(self, state: Tensor, goals: Tensor, noise: Tensor) -> Tensor:
        with GivenNoise(noise):
            return self.planned(state, goals)

    def planned(self, state: Tensor, goals: Tensor) -> Tensor:
        decider, old = self.decider, self.read(state)
        nearest = distance(decider.parts.metric, here := old.context[-1], goals).argmin(0, keepdim=True)
        target = goals.index_select(0, nearest)[0]
        if isinstance(subgoals := decider.stages.subgoals, ProposedSubgoals):
            target = subgoals.start(torch.default_generator, old.before).aim(here, target)
        problem = self.problem(decider.cost, old, target)
        plan = problem.feasible(decider.stages.search(problem))[0, : decider.execute]
        left, warm = torch.tensor([decider.execute - 1.0]), problem.memory[0]["warm start"]
        return flat(old._replace(plan=plan, left=left, before=here, warm=warm))
