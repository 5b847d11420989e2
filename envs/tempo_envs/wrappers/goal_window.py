"""The paper's evaluation episode: start at one row of an expert episode, reach the frame of a later one."""

import os
from typing import Any

import gymnasium as gym
import numpy as np

from tempo_datasets import Source
from tempo_datasets.errors import InputError, require_at_most, require_choice, require_whole
from tempo_datasets.splits import SPLITS
from tempo_envs.simulator import Simulator, Window, simulator_of
from tempo_envs.tasks.replayed import EPISODE_STEPS, Policy, Replayed, Success
from tempo_envs.windows import WindowSource

MAX_BUDGET = 1_000_000


class GoalWindow(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Gives a task a goal frame, success and a budget. `reset(seed=s)` picks window `s`.

    Any other env that `register_task` takes is first made a task, with `success` and `policy` as there. Its
    observations are then its renders.
    """

    def __init__(
        self,
        env: gym.Env,
        goal_offset: int = 25,
        budget: int | None = None,
        split: str = "eval",
        dataset: Source | None = None,
        skip_solved: bool = False,
        shift_goal: bool = False,
        variant: str | None = None,
        *,
        success: Success | None = None,
        policy: Policy | None = None,
    ) -> None:
        require_whole(1, goal_offset=goal_offset)
        self.budget = 2 * goal_offset if budget is None else budget
        require_whole(1, budget=self.budget)
        require_at_most(MAX_BUDGET, budget=self.budget)
        require_choice("split", split, SPLITS)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            goal_offset=goal_offset,
            budget=budget,
            split=split,
            dataset=os.fspath(dataset) if isinstance(dataset, os.PathLike) else dataset,
            skip_solved=skip_solved,
            shift_goal=shift_goal,
            variant=variant,
            success=success,
            policy=policy,
            _disable_deepcopy=True,  # of arrays of frames
        )
        if not isinstance(env.unwrapped, Simulator):
            env = _as_task(env, success, policy)
        elif success or policy:
            raise InputError("A task has its own success rule and policy. Leave out success= and policy=.")
        gym.Wrapper.__init__(self, env)
        self._simulator = simulator_of(env)
        self._windows = WindowSource(self._simulator, goal_offset, split, dataset, variant, skip_solved)
        self.goal_offset, self.skip_solved = goal_offset, skip_solved
        self.frame_error = self._windows.frame_error
        self._shift_goal = shift_goal
        self._index: int | None = None

    @property
    def window(self) -> Window:
        """The present window's states and expert actions. For checks and records, never for agents."""
        self._require_reset()
        return self._window

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            require_whole(0, seed=seed)
            seed = int(seed)
        index = int(self.np_random.integers(2**31)) if seed is None else seed
        goal = (options or {}).get("goal", (options or {}).get("task_id"))  # the latter is OGBench's word
        if index != self._index or goal is not None:  # an evaluation replays one window for each arm
            self._window = self._windows[index] if goal is None else self._windows.own(index, goal)
            painter = self.env if self._shift_goal else self._simulator
            self._goal: np.ndarray = painter.reset(options={"start": self._window.goal})[0]
            self._index = index if goal is None else -1
        frame, info = self.env.reset(seed=seed, options={**(options or {}), "start": self._window.start})
        self._steps = 0
        self._start_info = {**info, "window": index, "solved_at_start": self._at_goal()}
        return frame, self._info(success=False)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._require_reset()
        frame, _, ended, _, info = self.env.step(action)
        self._steps += 1
        success = self._at_goal()
        terminated = success or ended
        truncated = not terminated and self._steps >= self.budget
        if (terminated or truncated) and self._steps % self._simulator.frame_stride:
            frame = self._simulator.observe()
        return frame, float(success), terminated, truncated, {**info, **self._info(success)}

    def _at_goal(self) -> bool:
        return self._simulator.reached(self._simulator.state(), self._window.goal.state)

    def _info(self, success: bool) -> dict[str, Any]:
        return {**self._start_info, "goal": self._goal.copy(), "success": success}

    def _require_reset(self) -> None:
        if self._index is None:
            raise gym.error.ResetNeeded("Call reset() first: it picks the window.")


def _as_task(env: gym.Env, success: Success | None, policy: Policy | None) -> Simulator:
    name = env.spec.name if env.spec else type(env.unwrapped).__name__
    steps = (env.spec and env.spec.max_episode_steps) or EPISODE_STEPS
    return Replayed(name, lambda: env, success, policy, steps, {}, own_limit=True)
