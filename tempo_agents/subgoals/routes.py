"""Aiming each plan at the landmark that lies about one plan along the fewest-steps path to the goal."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tempo_agents.subgoals.graph import LandmarkGraph
from tempo_agents.subgoals.protocol import Subgoal
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.actions import ActionStats

DOORSTEPS = 3  # a path may begin and end at this many nearest landmarks, since some have no edges
MOST_REPEATS = 2  # of a recorded block; halfway along an edge that the model lacks, latents say little
BLAMED = 2  # landmarks, from the first that a failed plan did not reach
UNFORESEEN = 0.3  # a prediction's error, as a share of the latent's usual change in kappa steps
EXPLORED_SHARE = 0.5  # of the plans that have no route, while the agent learns or is stuck
STUCK_PLANS = 6  # in a row that come no nearer than the episode has been


class Leg(NamedTuple):
    """One plan's part of a path."""

    path: list[int]  # landmarks, from here to the goal
    hops: int  # how far along it this plan should get
    aim: Tensor
    block: np.ndarray | None = None  # to execute in place of a plan
    repeats: int = 0


class Router:
    """Graph search over landmarks, as in SPTM and SoRB. In `train()` mode it learns the graph's edges."""

    option = "route"

    def __init__(
        self,
        graph: LandmarkGraph,
        model: FrozenModel,
        actions: ActionStats,
        plan_steps: int,
        scale: float,
        decisions_a_leg: int = 1,
    ) -> None:
        self.graph, self._model, self.actions = graph, model, actions
        self.plan_steps, self._scale, self.decisions_a_leg = plan_steps, scale, decisions_a_leg
        self.most_hops = round(plan_steps / graph.stride) + 1  # or a fast plan would end up waiting
        self.training = False

    def train(self, mode: bool) -> None:
        self.training = mode

    def start(self, generator: torch.Generator) -> "Route":
        return Route(self, generator)

    def state(self) -> dict[str, Tensor]:
        return self.graph.tensors()

    def restore(self, state: dict[str, Tensor]) -> None:
        self.graph.load_edges(state)

    def first_leg(self, path: list[int], hops: int, goal: Tensor) -> Leg:
        """No plan can take an edge that the model does not foresee. So go to it, and repeat what made it."""
        for place, edge in enumerate(pairwise(path[: hops + 1])):
            if edge in self.graph.moves:
                if place <= 1:
                    return Leg(path, place + 1, goal, self.graph.moves[edge])
                return Leg(path, place, self.graph.landmarks[path[place]].to(goal.device))
        if len(path) - 1 <= max(hops + 1, self.most_hops):
            return Leg(path, len(path) - 1, goal)
        return Leg(path, hops, self.graph.landmarks[path[hops]].to(goal.device))

    def learn(self, latents: Tensor, blocks: Tensor) -> None:
        """From `(T, D)` latents and the blocks between: add what happened, and weaken what should have."""
        graph, model = self.graph, self._model
        if len(latents) < 2 or graph.stride != model.model.action_block:
            return
        cells, context = graph.cells(latents), model.model.context_length
        # Landmarks stand in for the latents, which a shift may have moved to where the model is lost.
        seen = graph.landmarks[np.pad(cells, (context - 1, 0), "edge")].unfold(0, context + 1, 1).mT
        moves = torch.cat([blocks.new_zeros(context - 1, blocks.shape[1]), blocks]).unfold(0, context, 1).mT
        parts = seen[:, :-1], moves[:, :-1], moves[:, None, -1:]
        predicted = model.rollout(*(part.to(model.device) for part in parts))[:, 0, 0].cpu()
        surprises = (predicted - seen[:, -1]).norm(dim=1) > UNFORESEEN * self._scale
        graph.weaken(graph.cells(predicted)[surprises.numpy()].tolist())
        for edge, block, surprise in zip(pairwise(cells.tolist()), blocks, surprises, strict=True):
            graph.add(edge, block.numpy().copy() if surprise else None)


class Route:
    """One episode's progress along the graph."""

    def __init__(self, router: Router, generator: torch.Generator) -> None:
        self._router, self._generator = router, generator
        self.leg: Leg | None = None
        self._hops: int | None = None  # to aim ahead, once a plan has fallen short
        self._fewest_steps, self._fruitless_plans = np.inf, 0
        self._decisions_left = 0

    def aim(self, latent: Tensor, goal: Tensor) -> Subgoal:
        """Without a leg the plan is plain TEMPO's, or an exploring one."""
        router, stats = self._router, self._router.actions
        if self._decisions_left:
            self._decisions_left -= 1
        else:
            self.leg = self._next_leg(latent, goal)
            if self.leg and self.leg.block is not None:
                return Subgoal(self.leg.aim, self.leg.path, self.leg.block.reshape(-1, len(stats.mean)))
            explores = not self.leg and (router.training or self._fruitless_plans >= STUCK_PLANS)
            if explores and torch.rand((), generator=self._generator) < EXPLORED_SHARE:
                # A planner never tries what its model rules out. A held action slides along walls into doors.
                push = 2 * torch.randn(len(stats.mean), generator=self._generator).numpy()
                action = np.clip(stats.mean + push * stats.std, stats.low, stats.high).astype(np.float32)
                return Subgoal(goal, actions=np.tile(action, (router.plan_steps, 1)))
            self._decisions_left = router.decisions_a_leg - 1
        return Subgoal(self.leg.aim, self.leg.path) if self.leg else Subgoal(goal)

    def _next_leg(self, latent: Tensor, goal: Tensor) -> Leg | None:
        router, graph, last = self._router, self._router.graph, self.leg
        steps, onward = graph.ways_to(graph.around(goal, DOORSTEPS))
        here = min(graph.around(latent, DOORSTEPS).tolist(), key=lambda one: np.isinf(steps[one]))
        self._fruitless_plans = 0 if steps[here] < self._fewest_steps else self._fruitless_plans + 1
        self._fewest_steps = min(self._fewest_steps, steps[here])
        if last:
            gained = int((steps[last.path[1:]] >= steps[here]).sum())
            if last.block is not None and gained < last.hops and last.repeats < MOST_REPEATS:
                return last._replace(repeats=last.repeats + 1)
            if router.training and gained < last.hops / 2:
                graph.weaken(last.path[1 + gained :][:BLAMED])
            if last.block is None and gained < last.hops:
                self._hops = max(gained + 1, (router.most_hops + 1) // 2)
            elif self._hops:
                self._hops += 1
        if np.isinf(steps[here]) or (last and steps[here] >= steps[last.path[0]]):
            return None
        path = [here]
        while onward[path[-1]] >= 0:
            path.append(int(onward[path[-1]]))
        return router.first_leg(path, min(self._hops or router.most_hops, router.most_hops), goal)
