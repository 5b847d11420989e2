"""What a window gives away for free."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from tempo_envs.diffusion_policy import PUSHER
from tempo_envs.simulator import bounds_of, random_action

DO_NOTHING, RANDOM = FLOORS = ("do-nothing", "random")


class DoNothing:
    """The action that is nearest to 0, or gym-pusht's present position. A Discrete 0 may mean anything."""

    def __init__(self, space: Box | Discrete) -> None:
        self._action = np.clip(0, *bounds_of(space)).reshape(space.shape)

    def reset(self) -> None:
        pass

    def act(self, obs: Any, goal: np.ndarray) -> np.ndarray:
        return obs[PUSHER] if isinstance(obs, dict) else np.stack([self._action] * len(goal))


class UniformRandom:
    """Each episode's stream is the same in any batch, and under any shift.

    It is seeded by the goal, or by the episode's number in `windows`, where episodes share their goals.
    """

    def __init__(self, space: Box | Discrete, windows: Sequence[int] = ()) -> None:
        self._space, self._windows = space, windows
        self._streams: list[np.random.Generator] = []

    def reset(self) -> None:
        self._streams = []

    def act(self, obs: np.ndarray, goal: np.ndarray) -> np.ndarray:
        if not self._streams:
            seeds = self._windows or [zlib.crc32(one.tobytes()) for one in goal]
            self._streams = [np.random.default_rng(seed) for seed in seeds]
        return np.stack([random_action(self._space, stream) for stream in self._streams])
