"""Equations 6 and 7 for a batch of episodes: roll candidates out, score them, keep the best plan."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from tempo_agents.adaptation import TunedEncoder
from tempo_agents.planning.costs import Cost
from tempo_agents.planning.episode import EpisodeMemory
from tempo_agents.planning.settings import Settings
from tempo_agents.world_models.large import LargeModel
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.actions import ActionStats
from tempo_datasets.errors import InputError

# Kernels round differently at different shapes, and CEM amplifies that. So the model only ever sees this
# many envs, padded if need be, and a plan cannot depend on what else is in the batch.
CHUNK = {"cpu": 1, "cuda": 16, "mps": 16}
LARGE_MODEL_CHUNK = {"cpu": 1, "cuda": 4, "mps": 1}  # padding costs far more here
T = TypeVar("T")


class Planner:
    def __init__(self, model: FrozenModel, actions: ActionStats, cost: Cost, settings: Settings) -> None:
        self._model, self._cost, self._settings = model, cost, settings
        self._action_dim = len(actions.mean)
        self._solver = settings.solver or settings.search(actions)
        self._mean, self._std, self._low, self._high = (
            torch.tensor(values, dtype=torch.float32, device=model.device).repeat(model.model.action_block)
            for values in (actions.mean, actions.std, actions.low, actions.high)
        )
        self.tuned: TunedEncoder | None = None

    def encode(self, frames: Sequence[np.ndarray], goals: bool = False) -> list[Tensor]:
        model = self._model
        if frames and self.tuned and (self.tuned.reads_goals or not goals):
            model = FrozenModel(self.tuned.model, model.device)
        return [
            latent for chunk, real in self._chunks(frames) for latent in model.encode(np.stack(chunk))[:real]
        ]

    def observe(self, episodes: Sequence[EpisodeMemory], frames: Sequence[np.ndarray]) -> None:
        for episode, latent in zip(episodes, self.encode(frames), strict=True):
            episode.observe(latent, self._model.model.context_length, len(self._mean))

    @torch.no_grad()
    def plan(self, episodes: Sequence[EpisodeMemory]) -> list[np.ndarray]:
        """Each episode's next `(horizon * action_block, A)` actions, within the bounds."""
        plans: dict[EpisodeMemory, np.ndarray] = {}
        groups: dict[tuple[int, bool], list[EpisodeMemory]] = {}
        for episode in episodes:
            groups.setdefault((self._history(episode), episode.leg is None), []).append(episode)
        for chunk, real in (chunk for kind in sorted(groups) for chunk in self._chunks(groups[kind])):
            best = self._search(chunk, real)[:real]
            for episode, plan in zip(chunk, best, strict=False):
                rest = plan[self._settings.execute :]
                episode.warm_start = torch.cat([rest, torch.zeros_like(plan[len(rest) :])])
            actions = (best * self._std + self._mean).clamp(self._low, self._high)
            plans.update(zip(chunk, actions.reshape(real, -1, self._action_dim).cpu().numpy(), strict=False))
        return [plans[episode] for episode in episodes]

    def _history(self, episode: EpisodeMemory) -> int:
        """How many frames the model is given. Unless it can do with fewer, the first is repeated."""
        model = self._model.model
        if getattr(model, "reads_short_history", False):
            return min(model.context_length, episode.step // model.action_block + 1)
        return model.context_length

    def _search(self, episodes: Sequence[EpisodeMemory], real: int) -> Tensor:
        blank = self._mean.new_zeros(self._settings.horizon, len(self._mean))
        context = torch.stack([torch.stack(episode.context) for episode in episodes])
        past = torch.stack(
            [torch.stack(one.past_blocks) if one.past_blocks else blank[:0] for one in episodes]
        )
        padding = context.shape[1] - self._history(episodes[0])
        context, past = context[:, padding:], past[:, padding:]
        goal = torch.stack([one.leg.aim if one.leg else one.goal_latent for one in episodes])
        undefined = goal.new_zeros((), dtype=torch.bool)  # read after the search, so that a GPU never waits

        def score(standardised: Tensor) -> Tensor:
            candidates = standardised * self._std + self._mean
            if episodes[0].leg:
                # Waypoints are timed by real moves, so the model may count on no faster ones. The search
                # keeps the unclipped candidates, which lets its mean reach full speed.
                candidates = candidates.clamp(self._low, self._high)
            with torch.autocast(goal.device.type, torch.bfloat16) if self._settings.bf16 else nullcontext():
                path = self._model.rollout(context, past, candidates)
            costs = torch.as_tensor(self._cost(path, candidates, goal), device=goal.device)
            undefined.logical_or_(costs.isnan().any())
            if costs.shape != candidates.shape[:2]:
                raise InputError(
                    f"A cost must return (B, S) = {tuple(candidates.shape[:2])}, got {tuple(costs.shape)}."
                )
            return costs

        start = torch.stack([blank if one.warm_start is None else one.warm_start for one in episodes])
        streams = [one.generator for one in episodes[:real]] + [torch.Generator() for _ in episodes[real:]]
        bounds = (self._low - self._mean) / self._std, (self._high - self._mean) / self._std
        best = self._solver(score, start, streams, bounds if self._settings.clip else None)
        if undefined:
            raise InputError("A plan's cost is NaN. Check the world model's rollout and the cost.")
        if best.shape != start.shape:
            raise InputError(
                f"A solver must return (B, H, A) = {tuple(start.shape)}, got {tuple(best.shape)}."
            )
        return best

    def _chunks(self, items: Sequence[T]) -> Iterator[tuple[list[T], int]]:
        """Chunks padded with their last item, each with the number of real items in it."""
        size = (LARGE_MODEL_CHUNK if isinstance(self._model.model, LargeModel) else CHUNK)[
            self._model.device.type
        ]
        for first in range(0, len(items), size):
            chunk = list(items[first : first + size])
            yield chunk + chunk[-1:] * (size - len(chunk)), len(chunk)
