"""Finding a data set's frames among its columns, and turning them into ours."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tempo_datasets.dataset import PIXELS
from tempo_datasets.errors import InputError

Shapes = Mapping[str, tuple[int, ...]]  # of one row of each column
_SLACK = 1e-3  # resizing overshoots a little


def frames_column(name: str, shapes: Shapes, key: str | None) -> str | None:
    found = [column for column, shape in shapes.items() if len(shape) == 3 and 3 in (shape[0], shape[2])]
    if key is None and PIXELS in shapes:
        key = PIXELS
    if key is None and len(found) > 1:
        raise InputError(f"{name} has several cameras: {', '.join(found)}. Name one, as in {name}#{found[0]}")
    if key is not None and key not in found:
        columns = ", ".join(f"{column} {shape}" for column, shape in shapes.items())
        raise InputError(f"{name} has no column {key} of RGB frames. Its columns are: {columns}.")
    return key or next(iter(found), None)


@dataclass(frozen=True)
class Pixels:
    """How one data set stores frames. Its first frames decide, so that a dark one is not read otherwise."""

    name: str
    shape: tuple[int, ...]
    white: float

    @classmethod
    def like(cls, name: str, sample: np.ndarray) -> Self:
        fractions = sample.dtype.kind == "f" and np.nanmax(sample) <= 1 + _SLACK
        return cls(name, _channels_last(sample).shape[1:], 1 if fractions else 255)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        frames = _channels_last(frames)
        if frames.dtype != np.uint8:
            low, high = frames.min(), frames.max()
            if not (-_SLACK * self.white <= low and high <= (1 + _SLACK) * self.white):
                raise InputError(
                    f"{self.name} has frames from {low:g} to {high:g}, and their colours cannot be told. "
                    "Store all of them from 0 to 1, or from 0 to 255, with no other normalisation."
                )
            frames = np.rint(frames.astype(np.float32) * (255 / self.white)).clip(0, 255).astype(np.uint8)
        return np.ascontiguousarray(frames)


def _channels_last(frames: np.ndarray) -> np.ndarray:
    return frames if frames.shape[-1] == 3 else np.moveaxis(frames, 1, -1)
