"""What a window gives away for free."""

import zlib

import numpy as np
from gymnasium.spaces import Box

DO_NOTHING, RANDOM = FLOORS = ("do-nothing", "random")


class DoNothing:
    def __init__(self, space: Box) -> None:
        self._action = np.clip(0, space.low, space.high)

    def reset(self) -> None:
        pass

    def act(self, obs: np.ndarray, goal: np.ndarray) -> np.ndarray:
        return np.tile(self._action, (len(obs), 1))


class UniformRandom:
    """Each episode's stream is seeded by its goal: the same in any batch, and under any shift."""

    def __init__(self, space: Box) -> None:
        self._space = space
        self._streams: list[np.random.Generator] = []

    def reset(self) -> None:
        self._streams = []

    def act(self, obs: np.ndarray, goal: np.ndarray) -> np.ndarray:
        self._streams = self._streams or [np.random.default_rng(zlib.crc32(one.tobytes())) for one in goal]
        return np.stack([stream.uniform(self._space.low, self._space.high) for stream in self._streams])
