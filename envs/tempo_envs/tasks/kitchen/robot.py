"""The mobile manipulator as the experts and the success rules see it."""

from typing import NamedTuple, Self

import numpy as np

from tempo_envs.tasks.angles import rotation

STEP_SECONDS = 0.05
# What an action of 1 asks for.
DRIVE_SPEED, TURN_SPEED = 0.5, 1.0  # metres and radians a second
HAND_STEP = 0.015  # metres

# A command has these seven axes, in the robot's own frame. Each task's actions are some of them.
HAND, GRIP, DRIVE, TURN = slice(0, 3), 3, slice(4, 6), 6
COMMAND_AXES = 7
OPEN, CLOSE = -1.0, 1.0


class Pose(NamedTuple):
    place: np.ndarray
    heading: float


class Sight(NamedTuple):
    """The head of a state, in metres and in the room's frame."""

    base: np.ndarray  # the point that RoboCasa measures a navigation by
    pivot: np.ndarray  # the middle of the base, which it turns about
    heading: float
    hand: np.ndarray
    item: np.ndarray  # the thing to carry, or zeros
    finger_gap: float

    @classmethod
    def of(cls, state: np.ndarray) -> Self:
        return cls(state[0:2], state[2:4], float(state[4]), state[5:8], state[8:11], float(state[11]))

    def to_own_frame(self, vector: np.ndarray) -> np.ndarray:
        """Forward, left, and for three axes, up."""
        return np.append(rotation(-self.heading) @ vector[:2], vector[2:])


SIGHT_WIDTH = 12


def capped(vector: np.ndarray) -> np.ndarray:
    """No longer than 1. Clipping each axis would change its direction."""
    return vector / max(1.0, float(np.linalg.norm(vector)))
