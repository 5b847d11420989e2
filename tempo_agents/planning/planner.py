"""Setting a search its problems: episodes are grouped, stacked and padded, and what comes back is checked."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from tempo_agents.planning.costs import Cost
from tempo_agents.planning.episode import Decision, EpisodeMemory
from tempo_agents.planning.problem import Problem, Search
from tempo_agents.planning.settings import Settings
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.actions import ActionStats
from tempo_datasets.errors import InputError


class Planner:
    """Runs a search for any number of episodes, so that no plan depends on what else is in the batch."""

    def __init__(self, model: FrozenModel, actions: ActionStats, settings: Settings) -> None:
        self._model, self._settings = model, settings
        self._action_dim, self._discrete = len(actions.mean), actions.discrete
        self._mean, self._std, self._low, self._high = (
            torch.tensor(values, dtype=torch.float32, device=model.device).repeat(model.model.action_block)
            for values in (actions.mean, actions.std, actions.low, actions.high)
        )

    @torch.no_grad()
    def plan(self, search: Search, cost: Cost, episodes: Sequence[EpisodeMemory]) -> list[np.ndarray]:
        """Each episode's next `(steps, action_dim)` actions toward its target, within the bounds."""
        plans: dict[EpisodeMemory, np.ndarray] = {}
        for chunk, real in self._chunks(episodes):
            lowest: list[Tensor] = []  # read after the search, so that a GPU never waits
            problem = self.problem(cost, chunk, real, lowest)
            found = torch.as_tensor(search(problem), device=self._mean.device)
            progress = torch.stack(lowest, 1) if lowest else found.new_zeros(len(chunk), 0)
            if progress.isnan().any():
                raise InputError("A plan's cost is NaN. Check the world model's rollout and the cost.")
            if found.shape[::2] != (len(chunk), len(self._mean)) or found.ndim != 3 or not found.shape[1]:
                expected = len(chunk), self._settings.horizon, len(self._mean)
                raise InputError(f"A search must return (B, H, A) = {expected}, got {tuple(found.shape)}.")
            if not found.isfinite().all():
                raise InputError("A plan has actions that are not finite. Check the search and its prior.")
            blocks = problem.feasible(found.float())
            plans.update(
                zip(chunk, blocks[:real].reshape(real, -1, self._action_dim).cpu().numpy(), strict=False)
            )
            if chunk[0].decisions is not None:
                path = problem.rollout(blocks[:, None])[:, 0]
                columns = problem.context[:, -1], problem.target, blocks, path, progress.cummin(1).values
                for episode, *row in zip(chunk[:real], *columns, strict=False):
                    decision = Decision._make([episode.step, *row, episode.target.equal(episode.goal_latent)])
                    episode.decisions = [*(episode.decisions or []), decision]
        return [plans[episode] for episode in episodes]

    def problem(
        self, cost_to: Cost, episodes: Sequence[EpisodeMemory], real: int, lowest: list[Tensor]
    ) -> Problem:
        """Episodes past the first `real` are padding. `lowest` gets each call's least costs."""
        frames, clamp = self._kind(episodes[0])
        context = torch.stack([torch.stack(episode.context[-frames:]) for episode in episodes])
        blocks = torch.stack([torch.stack(episode.blocks[-frames:]) for episode in episodes])
        target = torch.stack([episode.target for episode in episodes])

        def rollout(
            candidates: Tensor, context: Tensor = context, past_actions: Tensor = blocks[:, 1:]
        ) -> Tensor:
            with torch.autocast(target.device.type, torch.bfloat16) if self._settings.bf16 else nullcontext():
                return self._model.rollout(context, past_actions, candidates)

        def cost(path: Tensor, candidates: Tensor) -> Tensor:
            costs = torch.as_tensor(cost_to(path, candidates, target), device=target.device)
            if costs.shape != candidates.shape[:2]:
                raise InputError(
                    f"A cost must return (B, S) = {tuple(candidates.shape[:2])}, got {tuple(costs.shape)}."
                )
            lowest.append(costs.amin(1))  # which is NaN if any is
            return costs

        return Problem(
            context=context,
            past_actions=blocks[:, 1:],
            target=target,
            bounds=(self._low, self._high),
            rollout=rollout,
            cost=cost,
            horizon=self._settings.horizon,
            action_dim=self._action_dim,
            mean=self._mean,
            std=self._std,
            last_action=blocks[:, -1],
            clamp=clamp,
            generators=[one.generator for one in episodes[:real]]
            + [torch.Generator() for _ in episodes[real:]],
            memory=[one.search_memory for one in episodes[:real]] + [{} for _ in episodes[real:]],
            discrete=self._discrete,
        )

    def _kind(self, episode: EpisodeMemory) -> tuple[int, bool]:
        """How many frames the model is given, and whether it sees candidates clamped to the bounds."""
        model, clamp = self._model.model, self._settings.clamp
        seen = (
            episode.step // model.action_block + 1
            if self._model.reads_short_history
            else model.context_length
        )
        # A route's subgoals are timed by real moves, so the model may count on no faster ones.
        return min(model.context_length, seen), bool(episode.path) if clamp is None else clamp

    def _chunks(self, episodes: Sequence[EpisodeMemory]) -> Iterator[tuple[list[EpisodeMemory], int]]:
        for kind in sorted(set(map(self._kind, episodes))):
            yield from self._model.chunks([one for one in episodes if self._kind(one) == kind])
