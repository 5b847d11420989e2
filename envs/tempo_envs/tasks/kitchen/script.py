"""An expert that is written as a list of things to do, one command at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from tempo_envs.tasks.kitchen.robot import DRIVE_SPEED, STEP_SECONDS, Sight, capped

Commands = Iterator[np.ndarray]
DRIVE_STEPS = 3  # in which to close a gap, since the base takes a moment to stop


class Script(ABC):
    def __init__(self, rng: np.random.Generator) -> None:
        self.errands_done = 0
        self._rng = rng
        self._commands = self._play()

    def command(self, sight: Sight) -> np.ndarray:
        self._sight = sight
        return next(self._commands)

    @abstractmethod
    def _play(self) -> Commands:
        """Endless. `self._sight` is new after each command."""

    def _drive(self, gap: np.ndarray) -> np.ndarray:
        return capped(self._sight.to_own_frame(gap) / (DRIVE_STEPS * DRIVE_SPEED * STEP_SECONDS))
