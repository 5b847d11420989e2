"""Anyone's Gymnasium env as a task, restored by its seed and a replay of actions."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np

from tempo_datasets.actions import MOST_CHOICES
from tempo_datasets.errors import InputError, require_at_most, require_between, require_choice
from tempo_datasets.frames import as_frames
from tempo_envs.graphics import prepare_graphics
from tempo_envs.simulator import Simulator, Snapshot, Window, random_action

Success = Callable[[Any, Any], bool]
Change = Callable[[Any, float], object]
Policy = Callable[[Any, np.random.Generator], Any]  # to an action
MakeGoal = Callable[[Any, np.random.Generator], Any]  # to the observation there
NEAR, EPISODE_STEPS = 0.05, 100
PROBED_STEPS, STEPS_BETWEEN = 500, 7
_stateless: dict[tuple[str, int], Policy] = {}  # each is kept, so that its id stays its own
_GOAL_STREAM = 6


class Replayed(Simulator):
    ends_itself = True

    def __init__(
        self,
        name: str,
        make: Callable[[], gym.Env],
        success: Success | None,
        policy: Policy | None,
        steps: int,
        shifts: Mapping[str, Change],
        own_limit: bool = False,
        goal: MakeGoal | None = None,
        **view: Any,
    ) -> None:
        super().__init__(**view)
        self.name, self.episode_steps, self._own_limit = name, steps, own_limit
        self._make, self._success, self._policy, self._shifts = make, success, policy, shifts
        self._goal = goal
        if find_spec("mujoco"):
            prepare_graphics()
        self._open()

    def _open(self) -> None:
        self._env, self._changed = self._make(), False
        space = self._env.action_space
        if isinstance(space, gym.spaces.Discrete):
            require_at_most(MOST_CHOICES, **{f"The number of actions of {self.name}": int(space.n)})
            self.action_space = gym.spaces.Discrete(space.n, start=space.start)
        elif isinstance(space, gym.spaces.Box) and len(space.shape) == 1 and space.is_bounded():
            self.action_space = gym.spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
        else:
            raise InputError(
                f"{self.name} needs Discrete actions or a bounded, one-axis Box of actions, but has {space}."
            )
        if self._env.render_mode != "rgb_array":
            raise InputError(f'{self.name} must be made with render_mode="rgb_array".')
        # Gymnasium aims a MuJoCo camera at the first state that it draws, so every copy draws the same one.
        self._observation, _ = self._env.reset(seed=0)
        self.draw()

    def begin(self, seed: int) -> None:
        self._replay(seed, ())
        self._shift()

    def _replay(self, seed: int, actions: Iterable[np.ndarray]) -> None:
        if self._changed:  # nothing says how to undo a shift
            self._env.close()
            self._open()
        self._observation, _ = self._env.reset(seed=seed)
        for action in actions:
            self.advance(action)

    def _shift(self) -> None:
        for shift, severity in self.factors.items():
            self._shifts[shift](self._env.unwrapped, severity)
            self._changed = True

    def shifted_factors(self, shift: str, severity: float) -> dict[str, float]:
        require_choice("factor shift", shift, self._shifts)
        require_between(0, math.inf, severity=severity)
        return {shift: severity}

    def advance(self, action: np.ndarray) -> bool:
        self._observation, _, terminated, truncated, _ = self._env.step(
            int(action.item()) if self.discrete else action.copy()
        )
        # A time limit that could not be taken off counts the replayed steps too, so the budget replaces it.
        return bool(terminated or (truncated and not self._own_limit))

    def own_window(self, seed: int, goal: Any = None) -> Window:
        if not callable(goal := self._goal if goal is None else goal):
            raise InputError(
                f"A goal of {self.name} is a function goal(env, rng), as register_task takes. A picture "
                "alone has no success rule: give that to the agent directly."
            )
        self._replay(seed, ())
        start = Snapshot(seed, np.zeros((0, len(self.bounds[0])), np.float32), self.state(), goal=goal)
        self._pose(start)
        return Window(start, replace(start, state=self.state(), at_goal=True), start.actions)

    def _pose(self, snapshot: Snapshot) -> None:
        self._observation = snapshot.goal(
            self._env.unwrapped, np.random.default_rng([_GOAL_STREAM, snapshot.seed])
        )
        try:
            self.state()
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The goal function of {self.name} must return the env's observation at the goal."
            ) from error

    def restore(self, snapshot: Snapshot) -> bool:
        self._replay(snapshot.seed, snapshot.actions)
        if snapshot.at_goal:
            self._pose(snapshot)
        if not np.allclose(self.state(), snapshot.state, atol=1e-5):
            raise InputError(
                f"{self.name} did not repeat an episode from the same seed and actions. "
                "Draw all of its randomness from self.np_random, and seed that in reset."
            )
        self._shift()
        return False

    def draw(self) -> np.ndarray:
        return as_frames(self._env.render(), f"What {self.name} renders")

    def state(self) -> np.ndarray:
        return np.array(gym.spaces.flatten(self._env.observation_space, self._observation))

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        space = self._env.observation_space
        if self._success is None:
            return bool((np.abs(state.astype(float) - goal_state) <= _tolerances(space)).all())
        return bool(self._success(*(gym.spaces.unflatten(space, flat) for flat in (state, goal_state))))

    def play_expert(self, seed: int, detours: bool = False) -> Iterator[np.ndarray]:
        if self._policy is not None and (key := (self.name, id(self._policy))) not in _stateless:
            self._require_stateless()
            _stateless[key] = self._policy
        return super().play_expert(seed, detours)

    def _require_stateless(self) -> None:
        """An episode must repeat after the start of another. If the env parts first, `restore` says so."""
        play = super().play_expert
        first, _, again = (
            [(action, self.state()) for action in islice(play(seed), steps)]
            for seed, steps in ((0, PROBED_STEPS), (2, STEPS_BETWEEN), (0, PROBED_STEPS))
        )
        for (action, state), (repeated, reached) in zip(first, again, strict=False):
            if not np.allclose(action, repeated, atol=1e-5):
                raise InputError(
                    f"The policy of {self.name} acted differently in the same episode, so a seed would not "
                    "give one window. Keep no state in it, draw from its rng alone, and seed the env's reset."
                )
            if not np.allclose(state, reached, atol=1e-5):
                return

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        if self._policy is None:
            return random_action(self.action_space, rng)
        return self._policy(self._observation, rng)

    def close(self) -> None:
        self._env.close()


def _tolerances(space: gym.Space) -> np.ndarray:
    """For an env with no success rule: a twentieth of each value's range, or 0.05 where it has no bounds."""
    flat: Any = gym.spaces.flatten_space(space)
    ranges = flat.high.astype(float) - flat.low
    return NEAR * np.where(ranges < np.finfo(np.float32).max, ranges, 1)
