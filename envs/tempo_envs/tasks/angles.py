"""Angles in the plane."""

import numpy as np


def rotation(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def angle_between(start: float, end: float, period: float = 2 * np.pi) -> float:
    """The shortest signed turn, for a shape that looks the same after `period`."""
    return float((end - start + period / 2) % period - period / 2)
