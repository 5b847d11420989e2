"""Anyone's Gymnasium env as a task, restored by its seed and a replay of actions."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tempo_datasets.errors import InputError
from tempo_datasets.frames import as_frames
from tempo_envs.graphics import prepare_graphics
from tempo_envs.simulator import Simulator, Snapshot

Success = Callable[[Any, Any], bool]
Policy = Callable[[Any, np.random.Generator], np.ndarray]


class Replayed(Simulator):
    def __init__(
        self, name: str, source: EnvSpec, success: Success, policy: Policy | None, steps: int, **view: Any
    ) -> None:
        super().__init__(**view)
        self.name, self.episode_steps = name, steps
        self._success, self._policy = success, policy
        if find_spec("mujoco"):
            prepare_graphics()
        self._env = gym.make(source, render_mode="rgb_array", max_episode_steps=-1, disable_env_checker=True)
        space = self._env.action_space
        if not (isinstance(space, gym.spaces.Box) and len(space.shape) == 1 and space.is_bounded()):
            raise InputError(f"{source.id} needs a bounded, one-axis Box of actions, but has {space}.")
        self.action_space = gym.spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
        self._observation: Any = None
        # Gymnasium aims a MuJoCo camera at the first state that it draws, so every copy draws the same one.
        self.begin(0)
        self.draw()

    def begin(self, seed: int) -> None:
        self._observation, _ = self._env.reset(seed=seed)

    def advance(self, action: np.ndarray) -> bool:
        self._observation, _, terminated, truncated, _ = self._env.step(action.copy())
        return bool(terminated or truncated)

    def restore(self, snapshot: Snapshot) -> bool:
        super().restore(snapshot)
        if not np.allclose(self.state(), snapshot.state, atol=1e-5):
            raise InputError(
                f"{self.name} did not repeat an episode from the same seed and actions. "
                "Draw all of its randomness from self.np_random, and seed that in reset."
            )
        return False

    def draw(self) -> np.ndarray:
        return as_frames(self._env.render(), f"What {self.name} renders")

    def state(self) -> np.ndarray:
        return np.array(gym.spaces.flatten(self._env.observation_space, self._observation))

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        space = self._env.observation_space
        return bool(self._success(*(gym.spaces.unflatten(space, flat) for flat in (state, goal_state))))

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        if self._policy is None:
            return rng.uniform(self.action_space.low, self.action_space.high)
        return self._policy(self._observation, rng)

    def close(self) -> None:
        self._env.close()
