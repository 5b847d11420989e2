"""Data sets whose columns hold the rows of all episodes, one after another."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from tempo_datasets.dataset import ACTION, PIXELS, Dataset, Read
from tempo_datasets.errors import InputError
from tempo_datasets.files import digest
from tempo_datasets.formats.boundaries import (
    ACTION_NAMES,
    BOUNDARY_NAMES,
    Columns,
    episodes_in,
    labelled,
    require_agreement,
    role_of,
    rows_after_gaps,
)
from tempo_datasets.formats.pixels import Pixels, frames_column
from tempo_datasets.names import is_next

RATE_NAMES = ("fps", "frame_rate", "control_freq")


class FlatDataset(Dataset):
    _flat: Columns  # unless a subclass opens its columns for each read

    def __init__(self, name: str, kind: str, key: str | None, lone: bool = False) -> None:
        self.name, self.record = name, {"format": kind}
        with self._columns() as every_column:
            columns = {
                label: one for label, one in every_column.items() if one.shape and one.dtype.kind in "buif"
            }
            self._starts, self.lengths = episodes_in(name, columns, lone)
            shapes = {
                label: one.shape[1:] for label, one in columns.items() if role_of(label) not in BOUNDARY_NAMES
            }
            frames = frames_column(name, shapes, key)
            action = next(iter(labelled(shapes, ACTION_NAMES)), None)
            self.sources = {PIXELS: frames, ACTION: action}
            self.unused = tuple(
                label
                for label in every_column
                if label not in (frames, action) and (label not in columns or label in shapes)
            )
            self._state_rate(
                {one: every_column[one][()].item() for one in RATE_NAMES if _is_scalar(every_column.get(one))}
            )
            if frames and action and self._marks_count_actions(columns[frames], columns[action]):
                self._starts, self.lengths = self._starts + np.arange(len(self)), self.lengths + 1
            rows = (self._starts + self.lengths).max()
            # The actions may lie between the frames, so that each episode has one fewer.
            between = bool(frames and action and columns[action].shape[0] == rows - len(self))
            self._require_rows(columns, rows, [frames] if between else [frames, action])
            self.action_dim = prod(shapes[action]) if action else 0
            self.widths = {
                label: prod(shape)
                for label, shape in shapes.items()
                if len(shape) < 2 and label != action and columns[label].shape[0] >= rows
            }
            self._late_actions = -np.arange(len(self)) if between else np.zeros(len(self), int)
            if action and between:
                if not np.isfinite(columns[action][:]).all():
                    raise InputError(
                        f"{name} has NaN among its actions. Split those episodes, or fill them in."
                    )
            elif action:
                actions = np.array(columns[action][:rows], np.float32)
                if sign := frames and self._sign_of_late_frames(columns, frames, actions):
                    actions[self._starts] = np.nan
                self._drop_padding(actions, columns[frames] if frames else None)
                if self._late_actions.any():
                    self.note(
                        f"A row's frame is the result of its action ({sign or 'the first is NaN'}), so it "
                        "gets the next row's."
                    )
            elif frames and columns[frames].dtype.kind == "f":
                self._drop_blank_frames(columns[frames])
            require_agreement(name, columns, self._starts, self.lengths)
            self._split_at(rows_after_gaps(columns, self._starts, self.lengths))
            self.frame_shape = ()
            if frames:
                sample = columns[frames][self._starts[0] : self._starts[0] + min(self.lengths[0], 16)]
                self._pixels = Pixels.like(name, sample)
                self.frame_shape = self._pixels(sample).shape[1:]

    def _columns(self) -> AbstractContextManager[Columns]:
        return nullcontext(self._flat)

    def _marks_count_actions(self, frames: Any, actions: Any) -> bool:
        """Whether each episode has a frame more than its marks say, and no action to spare."""
        rows = (self._starts + self.lengths).max()
        return frames.shape[0] - len(self) == rows == actions.shape[0] and bool(np.isfinite(actions[:]).all())

    def _state_rate(self, stated: Mapping[str, Any]) -> None:
        for rate in (stated.get(one) for one in RATE_NAMES):
            if isinstance(rate, Real) and 0 < float(rate) < np.inf:
                self.record.setdefault("fps", float(rate))

    def _sign_of_late_frames(self, columns: Columns, frames: str, actions: np.ndarray) -> str | None:
        """What shows that each frame was taken after its row's action, if anything does."""
        if is_next(frames):
            return f"it is {frames}"
        moves = np.nan_to_num(actions.reshape(len(actions), -1)).any(1)
        if frames in ("image", "observation") and "discount" in columns and self.lengths.min() > 1:
            blank = not moves[self._starts].any() and moves[self._starts + 1].all()
            return "the first action is blank, as Dreamer and DrQ store it" if blank else None
        return None

    def _split_at(self, rows: np.ndarray) -> None:
        """No action leads across missing rows."""
        if not len(rows):
            return
        pieces = [
            (first, last - first, late)
            for start, length, late in zip(self._starts, self.lengths, self._late_actions, strict=True)
            for first, last in pairwise(
                [start, *rows[(start < rows) & (rows < start + length)], start + length]
            )
        ]
        self._starts, self.lengths, self._late_actions = np.array(pieces).T
        self.note(f"Its step index has {len(rows):,} gaps, and the episodes are split at them.", warn=True)

    def _require_rows(self, columns: Columns, rows: int, labels: list[str | None]) -> None:
        counts = {label: columns[label].shape[0] for label in filter(None, labels)}
        for label, count in counts.items():
            if count < rows and (
                len(counts) == 1 or (label == labels[0] and counts.get(labels[1] or "") == rows)
            ):
                raise InputError(
                    f"{self.name} is truncated: its episodes take {rows:,} rows, and {label} has {count:,}. "
                    "Copy or collect it again."
                )
        if len(set(counts.values())) > 1:
            raise InputError(
                "{} has {} frames and {} actions, so they cannot be paired. Give every episode an action for "
                "each frame, or every one an action fewer.".format(self.name, *counts.values())
            )
        count, placed = max(counts.values(), default=rows), labelled(columns, ("ep_offset",))
        if count < rows:
            raise InputError(
                f"The episodes of {self.name} take {rows:,} rows, and it has {count:,}. Check their lengths."
            )
        # A buffer that was allocated in advance ends in blank rows.
        if (
            count > rows
            and not placed
            and any(np.nan_to_num(columns[one][rows : rows + 1]).any() for one in counts)
        ):
            cause = "count steps" if count == rows + len(self) else "leave out some episodes"
            raise InputError(
                f"The episodes of {self.name} take {rows:,} rows, and it has {count:,}, so their lengths "
                f"seem to {cause}. Give every episode's number of frames, or its first row as ep_offset."
            )

    def _with_camera(self, contents: str) -> str:
        return contents if self.sources[PIXELS] == PIXELS else digest([contents, self.sources[PIXELS]])

    @contextmanager
    def _reading(self) -> Iterator[Read]:
        with self._columns() as columns:

            def read(column: str, index: int, rows: slice) -> np.ndarray:
                start = self._starts[index] + (self._late_actions[index] if column == ACTION else 0)
                label = self.sources.get(column) or column
                found = np.array(columns[label][start + rows.start : start + rows.stop : rows.step])
                return self._pixels(found) if column == PIXELS else found

            yield read

    def _drop_blank_frames(self, frames: Any) -> None:
        for index, start in enumerate(self._starts):
            while (
                self.lengths[index] > 1
                and np.isnan(frames[start + self.lengths[index] - 1 : start + self.lengths[index]]).all()
            ):
                self.lengths[index] -= 1

    def _drop_padding(self, actions: np.ndarray, frames: Any) -> None:
        """An episode ends at the frame after its last action. After a first NaN, actions precede frames."""
        known = np.isfinite(actions.reshape(len(actions), -1)).all(1)
        # One value that a sensor dropped must not shift an episode's actions.
        late = int(np.isnan(actions[self._starts]).all())
        for index, (start, length) in enumerate(zip(self._starts, self.lengths.tolist(), strict=True)):
            rows = np.flatnonzero(known[start : start + length])
            if len(rows) and (rows[0] > late or rows[-1] - rows[0] >= len(rows)):
                raise InputError(
                    f"Episode {index} of {self.name} has NaN actions that are not padding at its end. "
                    "Split the episode there, or fill them in."
                )
            self._late_actions[index] = rows[0] if len(rows) else 0
            kept = min(length, len(rows) + 1)
            # Padding may follow a last frame that has an action. Reading every last frame would be slow.
            if (
                frames is not None
                and kept > max(1, len(rows))
                and (kept < length or frames.dtype.kind == "f")
            ):
                kept -= not np.nan_to_num(frames[start + kept - 1 : start + kept]).any()
            self.lengths[index] = kept


def _is_scalar(column: Any) -> bool:
    return column is not None and not column.shape and column.dtype.kind in "uif"
