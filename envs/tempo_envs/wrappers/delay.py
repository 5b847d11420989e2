"""Frames that arrive late."""

import math
from collections import deque
from copy import deepcopy
from typing import Any

import numpy as np

from tempo_envs.simulator import Simulator
from tempo_envs.wrappers.corruptions import Corruption


class Delay(Corruption):
    """Shows each frame 2 steps late at severity 1, rounded up. Until then it shows the first.

    Rewards, success and renders are not delayed. With a `frame_stride`, the frames at its multiples are as
    they would be without one, and an episode that ends between them ends on the latest that has arrived.
    """

    max_severity = 25.0

    @property
    def lag(self) -> int:
        """In steps."""
        return math.ceil(2 * self.severity)

    def begin_episode(self, info: dict[str, Any]) -> None:
        self._underway: deque[tuple[int, Any]] = deque()  # each with the step at which it arrives

    def corrupt(self, frame: np.ndarray) -> np.ndarray:
        return frame

    def _step_inside(self, action: np.ndarray) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if not (isinstance(simulator := self.unwrapped, Simulator) and self.lag):
            return self.env.step(action)
        # The frames that will be shown lie between the stride's, so the simulator draws those instead.
        stride, step = simulator.frame_stride, self._steps + 1
        simulator.frame_stride = 1 if self._will_be_shown(step) else step + 1
        try:
            return self.env.step(action)
        finally:
            simulator.frame_stride = stride

    def _will_be_shown(self, step: int) -> bool:
        return (step + self.lag) % self._stride == 0

    def _observed(self, observation: Any) -> Any:
        if not self.lag:
            return observation
        if not self._steps:
            self._arrived = deepcopy(observation)
        elif self._will_be_shown(self._steps):
            self._underway.append((self._steps + self.lag, deepcopy(observation)))
        if self._underway and self._underway[0][0] <= self._steps:
            self._arrived = self._underway.popleft()[1]
        if self._images == [None]:
            return self._arrived.copy()
        return observation | {key: self._arrived[key].copy() for key in self._images}
