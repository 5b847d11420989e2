"""Corruptions of what a camera is pointed at: where it stands, what is in its way, and the light."""

from typing import Any

import cv2
import numpy as np

from tempo_envs.wrappers.corruptions import SIDE, Corruption

_SHIFT_STREAM, _OCCLUSION_STREAM, _LIGHTING_STREAM = 4, 5, 6


class CameraShift(Corruption):
    """Moves the picture by 4% of its side at severity 1, in a direction drawn from the window's index.

    The edge that it uncovers repeats the nearest pixels.
    """

    max_severity = 5.0

    def begin_episode(self, info: dict[str, Any]) -> None:
        angle = np.random.default_rng([_SHIFT_STREAM, self.window_in(info)]).uniform(0, 2 * np.pi)
        # Whole pixels at the usual size, where a fraction would blur the frame too.
        self._offset = np.round(0.04 * self.severity * SIDE * np.array([np.cos(angle), np.sin(angle)])) / SIDE

    def corrupt(self, frame: np.ndarray) -> np.ndarray:
        size = frame.shape[1::-1]
        move = np.column_stack([np.eye(2), self._offset * size])
        return cv2.warpAffine(frame, move, size, borderMode=cv2.BORDER_REPLICATE)


class Occlusion(Corruption):
    """A grey patch, a fifth of the frame's height and width at severity 1, placed by the window's index."""

    max_severity = 5.0

    def begin_episode(self, info: dict[str, Any]) -> None:
        self._place = np.random.default_rng([_OCCLUSION_STREAM, self.window_in(info)]).random(2)

    def corrupt(self, frame: np.ndarray) -> np.ndarray:
        sides = np.ceil(np.multiply(frame.shape[:2], self.severity) / 5)
        corner = np.round(self._place * (frame.shape[:2] - sides))
        (top, left), (bottom, right) = np.array([corner, corner + sides], int)
        covered = frame.copy()
        covered[top:bottom, left:right] = 128
        return covered


class Lighting(Corruption):
    """Uneven light, from a lamp that the window's index places.

    At severity 1 the frame is 0.3 stops brighter under the lamp, and 0.7 darker at the furthest corner.
    """

    max_severity = 5.0

    def begin_episode(self, info: dict[str, Any]) -> None:
        self._lamp = np.random.default_rng([_LIGHTING_STREAM, self.window_in(info)]).random(2)
        self._gains: dict[tuple[int, ...], np.ndarray] = {}

    def corrupt(self, frame: np.ndarray) -> np.ndarray:
        if frame.shape not in self._gains:
            down, across = ((np.arange(side) + 0.5) / side for side in frame.shape[:2])
            away = np.hypot(down[:, None] - self._lamp[0], across - self._lamp[1])
            stops = 0.3 - away / np.hypot(*np.maximum(self._lamp, 1 - self._lamp))
            self._gains[frame.shape] = np.exp2(self.severity * stops, dtype=np.float32)[..., None]
        return (frame * self._gains[frame.shape]).round().clip(0, 255).astype(np.uint8)
