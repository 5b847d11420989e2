"""Kitchen-Nav's expert: it follows waypoints from one fixture to the next, and stops facing each."""

from collections.abc import Sequence

import numpy as np

from tempo_envs.tasks.angles import angle_between
from tempo_envs.tasks.kitchen.floor import CELL, TURNING_ROOM, FloorGrid
from tempo_envs.tasks.kitchen.robot import COMMAND_AXES, DRIVE, TURN, Pose
from tempo_envs.tasks.kitchen.script import Commands, Script

LOOKAHEAD, ARRIVED, FACING = 0.15, 0.05, 0.08  # metres, metres, radians
TURN_GAIN = 4.0
FINAL_STRETCH = 1.2  # metres from its stop, where it starts to face the fixture
SHORTEST_ERRAND, DOCKING_STEPS = 1.0, 30


class Navigator(Script):
    """It goes to the first of `stops`, and then to any other. They are poses of the base's pivot."""

    def __init__(self, grid: FloorGrid, stops: Sequence[Pose], rng: np.random.Generator) -> None:
        super().__init__(rng)
        self._grid, self._stops = grid, stops

    def _play(self) -> Commands:
        stop = self._stops[0]
        while True:
            if (way := self._grid.way(self._sight.pivot, stop.place)) is not None:
                yield from self._follow(way, stop.heading)
                yield from self._dock(stop)
            yield np.zeros(COMMAND_AXES)
            far = [one for one in self._stops if self._distance(one.place) > SHORTEST_ERRAND] or [stop]
            stop = far[self._rng.integers(len(far))]

    def _follow(self, way: np.ndarray, last_heading: float) -> Commands:
        """To the way's last cell, and round to `last_heading` there."""
        ahead = 0
        while self._distance(way[-1]) > ARRIVED or abs(self._turn_to(last_heading)) > FACING:
            while ahead < len(way) - 1 and self._distance(way[ahead]) < LOOKAHEAD:
                ahead += 1
            gap = way[ahead] - self._sight.pivot
            near_the_end = (len(way) - 1 - ahead) * CELL < FINAL_STRETCH
            turn = self._turn_to(last_heading if near_the_end else np.arctan2(gap[1], gap[0]))
            has_room = self._grid.clearance(self._sight.pivot) >= TURNING_ROOM - ARRIVED
            yield self._steer(gap, turn if has_room else 0.0)

    def _dock(self, stop: Pose) -> Commands:
        """A stop is too near its fixture to turn in, so the base comes in straight."""
        for _ in range(DOCKING_STEPS):
            if self._distance(stop.place) <= ARRIVED:
                self.errands_done += 1
                return
            yield self._steer(stop.place - self._sight.pivot, self._turn_to(stop.heading))

    def _steer(self, gap: np.ndarray, turn: float) -> np.ndarray:
        command = np.zeros(COMMAND_AXES)
        command[DRIVE], command[TURN] = self._drive(gap), np.clip(TURN_GAIN * turn, -1, 1)
        return command

    def _distance(self, place: np.ndarray) -> float:
        return float(np.linalg.norm(place - self._sight.pivot))

    def _turn_to(self, heading: float) -> float:
        return angle_between(self._sight.heading, heading)
