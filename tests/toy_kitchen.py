"""A kitchen with no physics, for the RoboCasa tasks' own logic. Each scene has its own island."""

import numpy as np

from tempo_envs.tasks.angles import rotation
from tempo_envs.tasks.kitchen import simulators
from tempo_envs.tasks.kitchen.floor import FloorGrid
from tempo_envs.tasks.kitchen.robot import (
    DRIVE,
    DRIVE_SPEED,
    GRIP,
    HAND,
    HAND_STEP,
    STEP_SECONDS,
    TURN,
    TURN_SPEED,
    Pose,
    Sight,
)
from tempo_envs.tasks.kitchen.scenery import Scenery

NORTH = np.pi / 2
SINK, COUNTER = np.array([2.0, 4.6, 0.78]), np.array([2.8, 4.65, 0.95])
OPEN_GAP, ITEM_GAP = 0.08, 0.05


def box(left, bottom, right, top):
    return np.array([[left, bottom], [right, bottom], [right, top], [left, top]], dtype=float)


class ToyKitchen:
    failing_grasps = 0

    def __init__(self, source):
        drawn = not isinstance(source, Scenery)
        island = [np.random.default_rng(source).uniform(2, 3), 2, 0, 1, 0, 0, 0] if drawn else None
        scenery = Scenery(0, 0, 0, {}, {"island": island}, []) if drawn else source
        self.scenery, self.island, self.grasps = scenery.text(), scenery.poses["island"][0], 0
        self.start = np.hstack([*Sight([1.0, 4.0], [1.0, 4.0], NORTH, [1.0, 4.4, 1.2], COUNTER, OPEN_GAP)])

    def step(self, state, command):
        old = Sight.of(state)
        drive = STEP_SECONDS * DRIVE_SPEED * (rotation(old.heading) @ command[DRIVE])
        reach = HAND_STEP * np.append(rotation(old.heading) @ command[HAND][:2], command[HAND][2])
        moved, gap = reach + np.append(drive, 0), OPEN_GAP if command[GRIP] < 0 else old.finger_gap
        if command[GRIP] >= 0 and gap == OPEN_GAP:
            self.grasps += 1
            caught = self.grasps > self.failing_grasps and np.linalg.norm(old.item - old.hand) < 0.02
            gap = ITEM_GAP * caught
        heading, place = old.heading + STEP_SECONDS * TURN_SPEED * command[TURN], old.pivot + drive
        return np.hstack([place, place, heading, old.hand + moved, old.item + moved * (gap == ITEM_GAP), gap])

    def draw(self, state, size, quality):
        frame = np.zeros((size, size, 3), np.uint8)
        for channel, place in enumerate([state[0], state[1], self.island]):
            frame[: int(size * place / 5), :, channel] = 255
        return frame

    def floor_grid(self):
        return FloorGrid(
            [box(0, 0, 5, 5)], [box(0, 4.4, 5, 5), box(self.island - 0.7, 1.5, self.island + 0.7, 2.5)]
        )

    def stops(self):
        south_of_the_island = Pose(np.array([self.island, 1.1]), NORTH)
        return [south_of_the_island, Pose(np.array([4.0, 4.0]), NORTH), Pose(np.array([0.4, 1.0]), np.pi)]

    def spots(self):
        return Pose(np.array([2.0, 4.0]), NORTH), SINK, COUNTER


def stand_in_for_robocasa(monkeypatch):
    monkeypatch.setattr(simulators.KitchenSimulator, "require_install", lambda self: None)
    monkeypatch.setattr(simulators.KitchenSimulator, "build", lambda self, source: ToyKitchen(source))
