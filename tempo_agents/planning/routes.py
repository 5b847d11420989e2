"""Aiming each plan at the landmark that lies about one plan along the fewest-steps path to the goal."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tempo_agents.planning.episode import EpisodeMemory, Leg
from tempo_agents.planning.graph import LandmarkGraph
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.actions import ActionStats

DOORSTEPS = 3  # a path may begin and end at this many nearest landmarks, since some have no edges
MOST_REPEATS = 2  # of a recorded block; halfway along an edge that the model lacks, latents say little
BLAMED = 2  # landmarks, from the first that a failed plan did not reach
UNFORESEEN = 0.3  # a prediction's error, as a share of the latent's usual change in kappa steps
EXPLORED_SHARE = 0.5  # of the plans that have no route, while the agent learns or is stuck
STUCK_PLANS = 6  # in a row that come no nearer than the episode has been


class Router:
    def __init__(
        self, graph: LandmarkGraph, model: FrozenModel, actions: ActionStats, plan_steps: int, scale: float
    ) -> None:
        self.graph, self._model, self._actions = graph, model, actions
        self._plan_steps, self._scale = plan_steps, scale
        self._most_hops = round(plan_steps / graph.stride) + 1  # or a fast plan would end up waiting

    def steer(self, episode: EpisodeMemory, learning: bool) -> None:
        """Set the episode's next leg, and fill its queue if what comes next needs no search."""
        self.aim(episode, learning)
        stats, explores = self._actions, learning or episode.fruitless_plans >= STUCK_PLANS
        if episode.leg and episode.leg.block is not None:
            episode.queue.extend(episode.leg.block.reshape(-1, len(stats.mean)))
        elif explores and not episode.leg and torch.rand((), generator=episode.generator) < EXPLORED_SHARE:
            # The planner never tries what its model rules out. One held action slides along walls into doors.
            push = 2 * torch.randn(len(stats.mean), generator=episode.generator).numpy()
            action = np.clip(stats.mean + push * stats.std, stats.low, stats.high).astype(np.float32)
            episode.queue.extend([action] * self._plan_steps)

    def aim(self, episode: EpisodeMemory, learning: bool = False) -> None:
        """Without a leg, the episode's next plan is plain TEMPO's."""
        graph, last = self.graph, episode.leg
        steps, onward = graph.ways_to(graph.around(episode.goal_latent, DOORSTEPS))
        here = min(
            graph.around(episode.context[-1], DOORSTEPS).tolist(), key=lambda one: np.isinf(steps[one])
        )
        episode.fruitless_plans = 0 if steps[here] < episode.fewest_steps else episode.fruitless_plans + 1
        episode.fewest_steps, episode.leg = min(episode.fewest_steps, steps[here]), None
        if last:
            gained = int((steps[last.way[1:]] >= steps[here]).sum())
            if last.block is not None and gained < last.hops and last.repeats < MOST_REPEATS:
                episode.leg = last._replace(repeats=last.repeats + 1)
                return
            if learning and gained < last.hops / 2:
                graph.weaken(last.way[1 + gained :][:BLAMED])
            if last.block is None and gained < last.hops:
                episode.hops = max(gained + 1, (self._most_hops + 1) // 2)
            elif episode.hops:
                episode.hops += 1
        if np.isinf(steps[here]) or (last and steps[here] >= steps[last.way[0]]):
            return
        way = [here]
        while onward[way[-1]] >= 0:
            way.append(int(onward[way[-1]]))
        episode.leg = self._first_leg(
            way, min(episode.hops or self._most_hops, self._most_hops), episode.goal_latent
        )

    def _first_leg(self, way: list[int], hops: int, goal: Tensor) -> Leg:
        """No plan can take an edge that the model does not foresee. So go to it, and repeat what made it."""
        for place, edge in enumerate(pairwise(way[: hops + 1])):
            if edge in self.graph.moves:
                if place <= 1:
                    return Leg(way, place + 1, goal, self.graph.moves[edge])
                return Leg(way, place, self.graph.landmarks[way[place]].to(goal.device))
        if len(way) - 1 <= max(hops + 1, self._most_hops):
            return Leg(way, len(way) - 1, goal)
        return Leg(way, hops, self.graph.landmarks[way[hops]].to(goal.device))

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
