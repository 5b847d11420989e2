"""Finding a data set's frames among its columns, and turning them into ours."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tempo_datasets.dataset import PIXELS
from tempo_datasets.errors import InputError
from tempo_datasets.names import full_name, is_next

Shapes = Mapping[str, tuple[int, ...]]  # of one row of each column
DICT_NAME = "The dict of arrays"
_LEAST_SIDE, _GREY_NAMES = 16, re.compile("pixel|image|img|frame|gr[ae]y", re.IGNORECASE)
_SLACK = 1e-3  # resizing overshoots a little


def frames_column(name: str, shapes: Shapes, key: str | None) -> str | None:
    """The column that `key` names, or else the only camera. Colour is preferred, and `next_` ones are not."""
    colour = [column for column, shape in shapes.items() if _is_colour(shape)]
    found = colour + [column for column, shape in shapes.items() if _is_grey(column, shape)]
    if key is None and PIXELS in shapes:
        key = PIXELS
    if key is None:
        ranks = {one: (one not in colour, is_next(one), "/" in one) for one in found}
        found = [one for one in found if ranks[one] == min(ranks.values())]
        if len(found) > 1:
            fix = (
                "Keep one, or name it with columns="
                if name == DICT_NAME
                else f"Name one, as in {name}#{found[0]}"
            )
            raise InputError(f"{name} has several cameras: {', '.join(found)}. {fix}")
    elif label := full_name(key, found):
        return label
    stacks = [column for column, shape in shapes.items() if _is_stack(shape) and column not in found]
    if stack := full_name(key, stacks) if key else (not found and next(iter(stacks), None)):
        raise stacked_frames(f"{stack} of {name}")
    if key is not None:
        columns = ", ".join(f"{column} {shape}" for column, shape in shapes.items())
        raise InputError(
            f"{name} has no column {key} of RGB frames or of vectors. Its columns are: {columns}."
        )
    return next(iter(found), None)


def stacked_frames(name: str) -> InputError:
    return InputError(
        f"Each row of {name} holds a stack of frames. Store one frame a row: the newest, or each camera's in "
        "a column of its own."
    )


def _is_stack(shape: tuple[int, ...]) -> bool:
    sides = [side for side in shape if side >= _LEAST_SIDE]
    return len(sides) == 2 and (len(shape) == 4 or (len(shape) == 3 and min(shape) in (4, 6, 9, 12)))


def _is_colour(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and (
        3 in (shape[0], shape[2]) or (shape[2] == 4 and min(shape[:2]) >= _LEAST_SIDE)
    )


def _is_grey(column: str, shape: tuple[int, ...]) -> bool:
    """By its name too, since any matrix has a grey frame's shape."""
    sides = [side for side in shape if side != 1]
    return (
        len(sides) == 2 and len(shape) <= 3 and min(sides) >= _LEAST_SIDE and bool(_GREY_NAMES.search(column))
    )


@dataclass(frozen=True)
class Pixels:
    """How one data set stores frames. Its first frames decide, so that a dark one is not read otherwise."""

    name: str
    shape: tuple[int, ...]
    white: float

    @classmethod
    def like(cls, name: str, sample: np.ndarray) -> Self:
        if sample.ndim == 4 and len(sample) > 2:
            # In a stack of grey frames, each channel is the one beside it in the row before.
            planes = sample if sample.shape[-1] in (3, 4) else np.moveaxis(sample, 1, -1)
            for stack in (planes, planes[..., ::-1]) * (planes.shape[-1] in (3, 4)):
                if np.array_equal(stack[1:, ..., :-1], stack[:-1, ..., 1:]) and (stack[1:] != stack[0]).any():
                    raise stacked_frames(name)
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
    if frames.ndim == 3 or (
        1 in (frames.shape[1], frames.shape[3]) and 3 not in (frames.shape[1], frames.shape[3])
    ):
        sides = [side for side in frames.shape[1:] if side != 1]
        return frames.reshape(len(frames), *sides, 1).repeat(3, axis=-1)
    last = frames.shape[-1] == 3 or frames.shape[1] != 3
    return frames[..., :3] if last else np.moveaxis(frames, 1, -1)
