"""A trot for the ant that goes in any direction without turning."""

from typing import NamedTuple

import numpy as np

LEG_BEARINGS = np.radians([45, 135, 225, 315])
DIAGONALS = np.array([1, -1, 1, -1])  # opposite legs move together
ANKLE_SIGNS = np.array([1, -1, -1, 1])


class Gait(NamedTuple):
    """Joints follow sine waves. `python tools/gait.py` searches for these values."""

    period: float = 7.25  # in steps
    swing: float = 0.83  # this and the next four are in radians
    reach: float = 0.24
    lift: float = 0.24
    stance: float = 0.75
    lead: float = 0.48
    stiffness: float = 3.05
    damping: float = 0.2

    def torques(self, step: int, bearing: float, angles: np.ndarray, speeds: np.ndarray) -> np.ndarray:
        """For each leg's hip and ankle, to walk along `bearing` in the ant's own frame."""
        phase, towards = 2 * np.pi * step / self.period, bearing - LEG_BEARINGS
        stroke, raised = DIAGONALS * np.sin(phase), DIAGONALS * np.sin(phase + self.lead)
        hips = self.swing * stroke * np.sin(towards)
        ankles = self.stance - self.lift * raised - self.reach * stroke * np.cos(towards)
        wanted = np.column_stack([hips, ANKLE_SIGNS * ankles]).ravel()
        return self.stiffness * (wanted - angles) - self.damping * speeds
