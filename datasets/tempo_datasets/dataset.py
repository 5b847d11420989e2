"""What every data set offers, whatever its format: episodes that are read on demand."""

import errno
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from tempo_datasets.episodes import Episode
from tempo_datasets.errors import InputError
from tempo_datasets.files import NO_ROOM
from tempo_datasets.splits import split_indices

PIXELS, ACTION, STATE = "pixels", "action", "state"
LABELS = ("seed", "scene")
MAX_EPISODE_BYTES = 2**31
_NOT_THE_FILES_FAULT = (errno.EACCES, errno.EPERM, errno.EAGAIN, errno.EMFILE, errno.EROFS, errno.ENOMEM)
Read = Callable[[str, int, slice], np.ndarray]  # a column, an episode, and rows of it


class Dataset(ABC):
    """Episodes in any format, which are read on demand. `open_dataset` gives one.

    A row is a frame and the `frame_stride` actions that follow it. An episode's last row has no actions.
    """

    name: str  # for messages
    lengths: np.ndarray  # each episode's rows
    frame_shape: tuple[int, ...]  # empty if it has no frames
    action_dim: int  # 0 if it has no actions
    widths: dict[str, int]  # of its other columns of numbers
    record: dict[str, Any]  # where it came from
    sources: Mapping[str, str | None] = MappingProxyType({})  # the file's own names for our columns
    unused: tuple[str, ...] = ()  # its columns that no model reads
    notes: tuple[str, ...] = ()  # sentences on what was left out, or read otherwise than it is stored
    used_paths: Collection[Path] = ()  # the files and folders that it accounts for
    scaled_to: int | None = None  # the side that its frames come at, if not at `frame_shape`
    frame_stride = 1
    restores_exactly = False  # its state, seed and scene columns are those that our simulators wrote

    @abstractmethod
    def _reading(self) -> AbstractContextManager[Read]:
        """Frames come as `(T, H, W, 3)` uint8."""

    @abstractmethod
    def _digest(self) -> str:
        """Of the contents."""

    @cached_property
    def sha256(self) -> str:
        return self._digest()

    @property
    def fps(self) -> float | None:
        """Steps a second, where the recording states it."""
        return self.record.get("fps")

    def note(self, sentence: str, warn: bool = False) -> None:
        self.notes = (*self.notes, sentence)
        if warn:
            warnings.warn(f"{self.name}: {sentence}", stacklevel=2)

    def scaled(self, side: int) -> "Dataset":
        """For a caller that resizes frames to `side` or less. Videos then come at that, and decode once."""
        return self

    def __len__(self) -> int:
        return len(self.lengths)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, and Gymnasium copies an env's keywords

    def scenery(self, index: int) -> str | None:
        """What was stored of that episode's scene."""
        return None

    def indices(self, split: str) -> np.ndarray:
        return split_indices(len(self), split)

    def describe(self) -> dict[str, Any]:
        """Its record and the hash of its contents, for whatever is made from it."""
        return {**self.record, "episodes": len(self), "sha256": self.sha256}

    def require(self, *columns: str) -> None:
        has = {PIXELS: self.frame_shape, ACTION: self.action_dim, **self.widths}
        fixes = {
            PIXELS: "Frames are drawn from states only for a task that we simulate.",
            ACTION: "Without actions, it serves only to fit or diagnose a distance on a pretrained encoder.",
        }
        for column in columns:
            if not has.get(column):
                found = ", ".join(name for name, there in has.items() if there)
                raise InputError(
                    f"{self.name} has no {column} column, only: {found}. {fixes.get(column, '')}"
                )

    @contextmanager
    def reading(self) -> Iterator[Read]:
        with understood(self.name), self._reading() as read:
            yield read

    def column(self, name: str, indices: Iterable[int]) -> list[np.ndarray]:
        """Each episode's rows of a column, without reading a frame."""
        with self.reading() as read:
            return [read(name, index, slice(0, self.lengths[index] - (name == ACTION))) for index in indices]

    def actions(self, indices: Iterable[int]) -> np.ndarray:
        """All of those episodes' actions, `(N, A)`."""
        self.require(ACTION)
        return np.concatenate(self.column(ACTION, indices)).reshape(-1, self.action_dim).astype(np.float32)

    def read(self, indices: Iterable[int], every: int = 1) -> Iterator[Episode]:
        """With `every`, only each so many-th row."""
        self.require(PIXELS)
        frame_bytes = 3 * self.scaled_to**2 if self.scaled_to else np.prod(self.frame_shape)
        with self.reading() as read:
            for index in indices:
                rows = slice(0, self.lengths[index], every)
                if self.lengths[index] // every * frame_bytes > MAX_EPISODE_BYTES:
                    raise InputError(
                        f"Episode {index} of {self.name} has more than {MAX_EPISODE_BYTES // 2**30} GiB "
                        "of frames, which is the limit. Split it, or make its frames smaller."
                    )
                frames, restoring = read(PIXELS, index, rows), {}
                if self.restores_exactly:
                    restoring = {
                        one: read(one, index, rows)[0].item() for one in LABELS if one in self.widths
                    }
                    restoring["states"] = read(STATE, index, rows) if STATE in self.widths else None
                    restoring["scenery"] = self.scenery(index)
                actions = self.actions_before(read, index, (len(frames) - 1) * every)
                yield Episode(frames, actions, self.frame_stride * every, **restoring)

    def actions_before(self, read: Read, index: int, row: int) -> np.ndarray:
        shape = row * self.frame_stride, self.action_dim
        joined = read(ACTION, index, slice(0, row)) if self.action_dim else np.zeros(shape)
        return joined.reshape(shape).astype(np.float32)


def undamaged(name: object) -> AbstractContextManager[None]:
    """Around a library's reading of a file that is known to be in its format."""
    return _blaming(name, "is truncated or damaged", "Copy or collect it again.")


def understood(name: object) -> AbstractContextManager[None]:
    """Around work that an intact file can fail too."""
    return _blaming(
        name, "cannot be read", "Compare its layout with docs/data.md, and check that it is whole."
    )


@contextmanager
def _blaming(name: object, fault: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:  # each format's library has kinds of its own
        if (code := getattr(error, "errno", None)) in NO_ROOM:
            raise
        if code in _NOT_THE_FILES_FAULT:
            fault, fix = "cannot be opened", "Check the permissions, and that no program is writing it."
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(f"{name} {fault} ({reason}). {fix}") from error
