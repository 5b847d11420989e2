"""What a window gives away for free."""

import zlib

import numpy as np
from gymnasium.spaces import Box, Discrete

from tempo_envs.simulator import bounds_of, random_action

DO_NOTHING, RANDOM = FLOORS = ("do-nothing", "random")


class DoNothing:
    """The action that is nearest to 0. A Discrete env may give that one any meaning."""

    def __init__(self, space: Box | Discrete) -> None:
        self._action = np.clip(0, *bounds_of(space)).reshape(space.shape)

    def reset(self) -> None:
        pass

    def act(self, obs: np.ndarray, goal: np.ndarray) -> np.ndarray:
        return np.stack([self._action] * len(goal))


class UniformRandom:
    """Each episode's stream is seeded by its goal: the same in any batch, and under any shift."""

    def __init__(self, space: Box | Discrete) -> None:
        self._space = space
        self._streams: list[np.random.Generator] = []

    def reset(self) -> None:
        self._streams = []

    def act(self, obs: np.ndarray, goal: np.ndarray) -> np.ndarray:
        self._streams = self._streams or [np.random.default_rng(zlib.crc32(one.tobytes())) for one in goal]
        return np.stack([random_action(self._space, stream) for stream in self._streams])
