"""What every data set offers, whatever its format: episodes that are read on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from tempo_datasets.episodes import Episode
from tempo_datasets.errors import InputError
from tempo_datasets.splits import split_indices

PIXELS, ACTION, STATE = "pixels", "action", "state"
LABELS = ("seed", "scene")
MAX_EPISODE_BYTES = 2**31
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
    sources: Mapping[str, str | None] = MappingProxyType({})  # the file's own names for pixels and action
    unused: tuple[str, ...] = ()  # its columns that no model reads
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
            PIXELS: "If it has states, give --task, and its frames are drawn from them.",
            ACTION: "Without actions, only `tempo fit --encoder` and `tempo diagnose` can use it.",
        }
        for column in columns:
            if not has.get(column):
                found = ", ".join(name for name, there in has.items() if there)
                raise InputError(
                    f"{self.name} has no {column} column, only: {found}. {fixes.get(column, '')}"
                )

    @contextmanager
    def reading(self) -> Iterator[Read]:
        with undamaged(self.name), self._reading() as read:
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
        with self.reading() as read:
            for index in indices:
                rows = slice(0, self.lengths[index], every)
                if self.lengths[index] // every * np.prod(self.frame_shape) > MAX_EPISODE_BYTES:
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


@contextmanager
def undamaged(name: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each format's library has kinds of its own
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(
            f"{name} is truncated or is not an episode file ({reason}). Copy or collect it again."
        ) from error
