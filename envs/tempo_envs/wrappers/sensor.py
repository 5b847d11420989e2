"""Corruptions of a camera's signal: its noise and its compression."""

from typing import Any

import cv2
import numpy as np

from tempo_envs.wrappers.corruptions import SIDE, Corruption

_NOISE_STREAM = 7


class Noise(Corruption):
    """Gaussian sensor noise: 20 levels of 255 at 224 px and severity 1, and in proportion to the side.

    So it is the same once a model has averaged the frame down. It is drawn from the window's index and the
    step, so every arm meets the same noise.
    """

    max_severity = 10.0

    def begin_episode(self, info: dict[str, Any]) -> None:
        self._window = self.window_in(info)
        self._drawn_for: dict[str, int] = {}

    def corrupt(self, frame: np.ndarray) -> np.ndarray:
        sigma = 20 * self.severity * frame.shape[0] / SIDE
        noisy = frame + sigma * self._rng.standard_normal(frame.shape, np.float32)
        return noisy.round().clip(0, 255).astype(np.uint8)

    def _corrupted(self, role: str, clean: np.ndarray) -> np.ndarray:
        step = self._steps if role == "render" else self._frame_step
        moment = 0 if role in ("goal", "frame desired_goal") else 1 + step
        if self._drawn_for.get(role) != moment:  # a still scene has new noise too
            self._drawn_for[role] = moment
            self._latest.pop(role, None)
        self._rng = np.random.default_rng([_NOISE_STREAM, self._window, moment])
        return super()._corrupted(role, clean)


class Jpeg(Corruption):
    """JPEG compression at quality 20 / severity. Its blocks are 8 px at 224 px, in proportion otherwise."""

    max_severity = 20.0

    def corrupt(self, frame: np.ndarray) -> np.ndarray:
        height, width = frame.shape[:2]
        scaled = _resized(frame, round(width * SIDE / height), SIDE)
        quality = [cv2.IMWRITE_JPEG_QUALITY, round(min(100, 20 / self.severity))]
        stored = cv2.imencode(".jpg", cv2.cvtColor(scaled, cv2.COLOR_RGB2BGR), quality)[1]
        restored = np.asarray(cv2.imdecode(stored, cv2.IMREAD_COLOR), np.float32)[..., ::-1]
        # Only the damage is scaled back, so that the scaling itself blurs nothing.
        return (frame + _resized(restored - scaled, width, height)).round().clip(0, 255).astype(np.uint8)


def _resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    method = cv2.INTER_AREA if height < len(image) else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method)
