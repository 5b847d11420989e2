"""The episodes that `act` has under way, one for each env of a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tempo_agents.decision import Decider
from tempo_agents.inputs import as_mask, same_goal
from tempo_agents.learning import OnlineLearning
from tempo_agents.planning.episode import EpisodeMemory, Steps
from tempo_datasets.errors import InputError


class Episodes:
    """Works out when each env's episode starts and ends, and hands it to whatever learns."""

    def __init__(self, decider: Decider, learning: OnlineLearning) -> None:
        self._decider, self._learning = decider, learning
        self.running: list[EpisodeMemory | None] = []
        self._watched: dict[int, tuple[Steps, int]] = {}  # how far `reached` has seen each env's goal come

    def step(
        self,
        frames: np.ndarray,
        goals: list[Steps],
        positions: np.ndarray,
        first: Any,
        done: Any,
        record: bool,
    ) -> np.ndarray:
        """Each env's next action. One whose episode is over is given its position, or else about 0."""
        decider, learning, done = self._decider, self._learning, as_mask(done, "done", len(frames))
        episodes = self._present(frames, goals, first, done, record)
        due = [env for env, one in enumerate(episodes) if not one.over and one.step % decider.block == 0]
        moved = [env for env in due if episodes[env].step]
        decider.observe([episodes[env] for env in moved], [frames[env] for env in moved])
        for env in moved:
            if decider.breaks_off(episodes[env]):
                episodes[env].queue.clear()
        for env in due if learning.training else ():
            learning.record(episodes[env], decider.registration.restored(frames[env], episodes[env].moves))
        for env in np.flatnonzero(done).tolist():
            self._end(episodes[env])

        deciding = [one for one in episodes if not (one.over or one.queue or one.opening)]
        for episode, actions in zip(deciding, decider.decide(deciding), strict=True):
            episode.queue.extend(actions)
        if deciding and learning.training:
            learning.teach_metric(learning.learner.settings.steps_per_decision)  # equation 8

        stats = decider.parts.actions
        idle = positions if decider.parts.sensors.position else positions.clip(stats.low, stats.high)
        actions = np.stack(
            [idle[env] if one.over else one.next_action(positions[env]) for env, one in enumerate(episodes)],
            dtype=np.float32,
        )
        return decider.parts.fenced(actions, positions)

    def open_with(self, frames: np.ndarray, goals: list[Steps], actions: np.ndarray, record: bool) -> None:
        self.reset()
        self.running = list(begun := self._decider.begin(list(frames), goals, record))
        for episode, opening in zip(begun, actions, strict=True):
            episode.opening.extend(opening)

    def reached(self, frames: np.ndarray, goals: list[Steps]) -> list[bool]:
        """Whether each frame shows its goal's last step, once `act` or earlier calls have seen the others."""
        decider, found = self._decider, []
        seen = decider.encode_frames(frames)
        for env, (frame, goal, (latent, moves)) in enumerate(zip(frames, goals, seen, strict=True)):
            acting = [(one.goal, one.passed) for one in self.running[env : env + 1] if one]
            known = [self._watched.get(env, (goal, 0)), *acting]
            passed = max((steps for other, steps in known if steps and same_goal(other, goal)), default=0)
            while True:
                (latents,) = decider.encode_goals([goal[passed]], [moves])
                there = decider.near(frame, latent, goal[passed], latents, moves=moves)
                if not there or passed + 1 == len(goal):
                    break
                passed += 1
            if passed:
                self._watched[env] = goal, passed
            found.append(there)
        return found

    def reset(self, mask: Any = None) -> None:
        envs = len(self.running)
        for env in np.flatnonzero(as_mask(True if mask is None else mask, "mask", envs)) if envs else ():
            self._end(self.running[env])
            self.running[env] = None
            self._watched.pop(int(env), None)
        if mask is None:
            self.running, self._watched = [], {}

    def pause(self) -> None:
        """Learn from them now, or a later `train()` would join frames across the pause."""
        for episode in filter(None, self.running):
            self._store(episode)

    def _present(
        self, frames: np.ndarray, goals: Sequence[Steps], first: Any, done: np.ndarray, record: bool
    ) -> list[EpisodeMemory]:
        if not any(self.running):
            self.running = [None] * len(frames)
        if len(frames) != len(self.running):
            raise InputError(
                f"The batch went from {len(self.running)} envs to {len(frames)}. Call reset() before that."
            )
        marked, new, turning = as_mask(first, "first", len(frames)), [], []
        for env, episode in enumerate(self.running):
            changed = episode is not None and not same_goal(episode.goal, goals[env])
            if (
                episode is None
                or marked[env]
                or (episode.over and not done[env])
                or (changed and first is None)
            ):
                new.append(env)
            elif changed:
                episode.goal, episode.passed = goals[env], 0
                turning.append(episode)
        begun = self._decider.begin(list(frames[new]), [goals[env] for env in new], record)
        for env, episode in zip(new, begun, strict=True):
            self._end(self.running[env])
            self.running[env] = episode
            self._watched.pop(env, None)
        self._decider.turn(turning)
        return list(filter(None, self.running))

    def _end(self, episode: EpisodeMemory | None) -> None:
        if episode is None or episode.over:
            return
        episode.over = True
        if (learning := self._learning).training:
            self._store(episode)
            learning.teach_metric(learning.learner.settings.steps_per_episode)
            record = self._decider.parts.provenance
            for count in learning.counts:
                record[count] = record.get(count, 0) + 1

    def _store(self, episode: EpisodeMemory) -> None:
        if self._learning.store(episode):
            self._decider.read_goals_again(list(filter(None, self.running)))
