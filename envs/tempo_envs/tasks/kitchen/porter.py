"""Pick-and-Place's expert: it carries one thing from the counter to the sink and back, again and again."""

from collections.abc import Generator
from itertools import cycle

import numpy as np

from tempo_envs.tasks.angles import rotation
from tempo_envs.tasks.kitchen.robot import CLOSE, COMMAND_AXES, DRIVE, GRIP, HAND, OPEN, Pose, capped
from tempo_envs.tasks.kitchen.script import Commands, Script

RETRIES = 3
TRAVEL_HEIGHT, RELEASE_HEIGHT = 0.15, 0.015  # above the counter's spot, and above the spot that it lets go at
IN_REACH, ROUGHLY, EXACTLY = 0.05, 0.03, 0.008  # metres
HAND_GAIN = 14.0  # for each metre
GRIP_STEPS, PATIENCE = 8, 45  # the steps that the fingers take, and the most for any one move
HELD_WITHIN, EMPTY_GAP, PLACED_WITHIN = 0.05, 0.01, 0.12


class Porter(Script):
    """The spots are where the thing's middle rests. The base runs along the counter, through `stand`."""

    def __init__(self, stand: Pose, sink: np.ndarray, counter: np.ndarray, rng: np.random.Generator) -> None:
        super().__init__(rng)
        self._stand, self._spots = stand, (sink, counter)
        self._travel_height = counter[2] + TRAVEL_HEIGHT
        self.gave_up = False

    def _play(self) -> Commands:
        for spot in cycle(self._spots):
            if not (yield from self._deliver(spot)):
                break
            self.errands_done += 1
        self.gave_up = True
        while True:
            yield self._command(self._rng.uniform(-1, 1, 3), self._rng.uniform(-1, 1))

    def _deliver(self, spot: np.ndarray) -> Generator[np.ndarray, None, bool]:
        for _ in range(1 + RETRIES):
            yield from self._pick()
            if self._holding():
                yield from self._go_over(spot, CLOSE)
            if self._holding():
                yield from self._place(spot)
            if np.linalg.norm(self._sight.item - spot) <= PLACED_WITHIN:
                return True
        return False

    def _pick(self) -> Commands:
        yield from self._go_over(self._sight.item, OPEN)
        yield from self._move(self._above(self._sight.item), OPEN, EXACTLY)
        yield from self._move(self._sight.item, OPEN, EXACTLY)
        yield from [self._command(np.zeros(3), CLOSE)] * GRIP_STEPS
        yield from self._move(self._above(self._sight.hand), CLOSE, ROUGHLY)

    def _place(self, spot: np.ndarray) -> Commands:
        release = spot + self._sight.hand - self._sight.item + [0, 0, RELEASE_HEIGHT]
        yield from self._move(release, CLOSE, RELEASE_HEIGHT)
        yield from [self._command(np.zeros(3), OPEN)] * GRIP_STEPS
        yield from self._move(self._above(self._sight.hand), OPEN, ROUGHLY)

    def _go_over(self, place: np.ndarray, grip: float) -> Commands:
        """The base first, until the place is straight ahead of it, and then the hand."""
        along = rotation(self._stand.heading) @ [0.0, 1.0]
        stand = self._stand.place + along * (along @ (place[:2] - self._stand.place))
        for _ in range(2 * PATIENCE):
            if np.linalg.norm(gap := stand - self._sight.pivot) <= IN_REACH:
                break
            yield self._command(np.zeros(3), grip, self._drive(gap))
        yield from self._move(self._above(place), grip, ROUGHLY)

    def _move(self, place: np.ndarray, grip: float, within: float) -> Commands:
        for _ in range(PATIENCE):
            if np.linalg.norm(gap := place - self._sight.hand) <= within:
                return
            yield self._command(capped(HAND_GAIN * self._sight.to_own_frame(gap)), grip)

    def _above(self, place: np.ndarray) -> np.ndarray:
        return np.append(place[:2], self._travel_height)

    def _holding(self) -> bool:
        sight = self._sight
        return sight.finger_gap > EMPTY_GAP and bool(np.linalg.norm(sight.item - sight.hand) <= HELD_WITHIN)

    @staticmethod
    def _command(hand: np.ndarray, grip: float, drive: np.ndarray | float = 0.0) -> np.ndarray:
        command = np.zeros(COMMAND_AXES)
        command[HAND], command[GRIP], command[DRIVE] = hand, grip, drive
        return command
