"""A video's frames by their time. PyAV seeks, and decodes AV1, which LeRobot writes by default."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tempo_datasets.dataset import undamaged
from tempo_datasets.errors import InputError

NEAR_SECONDS = 0.5  # a frame that is so little ahead is reached sooner by decoding on than by seeking


class Playhead:
    """One open video at a time, and the place in it that was read last."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._frames: Iterator[Any] = iter(())
        self._at = math.inf

    def frame(self, path: Path, seconds: float) -> np.ndarray:
        with undamaged(path):
            if path != self._path:
                self._open(path)
            stream = self._video.streams.video[0]
            slack = 0.5 / float(stream.average_rate)
            if not self._at < seconds - slack < self._at + NEAR_SECONDS:
                self._video.seek(int(max(0, seconds - slack) / stream.time_base), stream=stream)
                self._frames = self._video.decode(stream)
            found = next((one for one in self._frames if one.time >= seconds - slack), None)
            self._at = math.inf if found is None else found.time
            if found is None or found.time > seconds + slack:
                raise InputError(
                    f"{path} has no frame at {seconds:.3f} s, where its episode has a row. It was cut short, "
                    "or belongs to another recording. Copy it again."
                )
            return found.to_ndarray(format="rgb24")

    def _open(self, path: Path) -> None:
        try:
            import av
        except ImportError as error:
            raise InputError("To read LeRobot's videos, pip install av.") from error
        self.close()
        self._video: Any = av.open(path)
        self._path, self._at = path, math.inf

    def close(self) -> None:
        if self._path:
            self._path, self._frames = None, iter(())
            self._video.close()
