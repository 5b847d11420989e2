"""The goal-conditioned convention that hindsight replay and observation wrappers expect."""

from typing import Any

import gymnasium as gym
import numpy as np

from tempo_envs.simulator import simulator_of

KEYS = ("observation", "achieved_goal", "desired_goal")


class GoalDict(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Gives a task's observation as a dict of `observation`, `achieved_goal` and `desired_goal`.

    Args:
        states: Give the simulator's states in place of frames, for a baseline that is allowed them.
    """

    def __init__(self, env: gym.Env, states: bool = False) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, states=states)
        gym.ObservationWrapper.__init__(self, env)
        self._simulator, self._states, space = simulator_of(env), states, env.observation_space
        if states:
            env.reset(seed=0)
            space = gym.spaces.Box(-np.inf, np.inf, self._simulator.state().shape, np.float64)
        self.observation_space = gym.spaces.Dict(dict.fromkeys(KEYS, space))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start a window, and take its goal."""
        frame, info = self.env.reset(seed=seed, options=options)
        self._goal = (
            self.get_wrapper_attr("window").goal.state.astype(float) if self._states else info["goal"]
        )
        return self.observation(frame), info

    def observation(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        """The dict for one frame."""
        here = self._simulator.state().astype(float) if self._states else observation
        return dict(zip(KEYS, (here, here.copy(), self._goal.copy()), strict=True))

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        """1 where a goal is reached and otherwise 0, for one step or a batch of them with an info each.

        States are judged by the task's success rule. That rule cannot read frames, so a frame reaches a goal
        that is the same picture, or the window's own goal where `info` says that the step succeeded.
        """
        if np.ndim(achieved_goal) > (1 if self._states else 3):
            infos = [info] * len(achieved_goal) if isinstance(info, dict) else info
            return np.array(
                [self.compute_reward(*one) for one in zip(achieved_goal, desired_goal, infos, strict=True)]
            )
        if self._states:
            return np.array(self._simulator.reached(achieved_goal, desired_goal), float)
        # Stable-Baselines3 moves the channels of observations first, and leaves infos as they are.
        goals = (info["goal"], np.moveaxis(info["goal"], -1, 0)) if info.get("success") else ()
        return np.array(any(np.array_equal(desired_goal, one) for one in (achieved_goal, *goals)), float)
