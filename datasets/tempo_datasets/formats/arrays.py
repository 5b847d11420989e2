"""Plain arrays: in memory, in an `.npz` such as OGBench's, in a folder of `.npy` files, or as episodes."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from tempo_datasets.dataset import ACTION, LABELS, PIXELS, STATE, Dataset, Read, undamaged
from tempo_datasets.episodes import Episode
from tempo_datasets.errors import InputError
from tempo_datasets.files import digest, file_digest, files_in
from tempo_datasets.formats.archives import unpacked
from tempo_datasets.formats.boundaries import ACTION_NAMES, UNREAD, Columns, role_of
from tempo_datasets.formats.flat import FlatDataset
from tempo_datasets.formats.groups import columns_of, unnested
from tempo_datasets.formats.pixels import DICT_NAME


class Arrays(FlatDataset):
    """Columns by name: flat with one that marks the episodes, or with an entry for each episode."""

    def __init__(self, columns: Mapping[str, Any], key: str | None = None) -> None:
        try:
            self._flat = columns_of(DICT_NAME, {name: _numpy(one) for name, one in unnested(columns)})
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Each column must be an array, or a list of one for each episode: {error}"
            ) from error
        self._key = key
        super().__init__(DICT_NAME, "arrays", key)

    def _digest(self) -> str:
        numbers = {name: one for name, one in sorted(self._flat.items()) if one.dtype.kind in "buif"}
        contents = digest(
            [list(numbers), arrays_digest(one[:] if one.shape else one for one in numbers.values())]
        )
        return digest([contents, self._key]) if self._key else contents


class NumpyFiles(FlatDataset):
    """An `.npz` is unpacked into the cache, since a compressed column cannot be read in part."""

    def __init__(self, path: Path, key: str | None, lone: bool = False) -> None:
        self._path, self._root = path, path if path.is_dir() else unpacked(path)
        self.used_paths = self._files = [one for one in files_in(self._root) if one.suffix == ".npy"]
        for file in self._files:
            if role_of(file.stem) in (PIXELS, *ACTION_NAMES) and not holds_numbers(file):
                raise InputError(
                    f"{path} holds {file.stem} as a pickle, which is never opened. Join the episodes with "
                    "np.concatenate, and save their lengths as ep_len."
                )
        self._stored = {
            self._within(file).removesuffix(".npy"): _OnDisk(file) if holds_numbers(file) else UNREAD
            for file in self._files
        }
        super().__init__(str(path), "NumPy", key, lone)
        if path.is_file():
            self.unused += tuple(self._within(one) for one in files_in(self._root) if one.suffix != ".npy")

    def _within(self, file: Path) -> str:
        return file.relative_to(self._root).as_posix()

    def _columns(self) -> AbstractContextManager[Columns]:
        return nullcontext(columns_of(self.name, self._stored))

    def _digest(self) -> str:
        if not self._path.is_dir():
            return self._with_camera(digest([[False, file_digest(self._path)]]))
        return self._with_camera(digest([[self._within(one), file_digest(one)] for one in self._files]))


class _OnDisk:
    """Maps its file anew for each read, so that the pages already read do not stay in the process."""

    def __init__(self, path: Path, shape: tuple[int, ...] | None = None) -> None:
        with undamaged(path):
            self._path, mapped = path, np.load(path, mmap_mode="r")
        self.shape, self.dtype = shape or mapped.shape, mapped.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.array(np.load(self._path, mmap_mode="r").reshape(self.shape)[rows])

    def reshape(self, *shape: int) -> "_OnDisk":
        return _OnDisk(self._path, shape)


class Listed(Dataset):
    restores_exactly = True

    def __init__(self, episodes: Sequence[Episode]) -> None:
        if not (isinstance(episodes, Sequence) and all(isinstance(one, Episode) for one in episodes)):
            raise InputError(
                "Each episode must be a tempo_datasets.Episode(frames, actions). "
                'Give plain arrays as {"pixels": ..., "action": ...}.'
            )
        if len(kinds := {(one.frame_stride, one.actions.shape[1]) for one in episodes}) != 1:
            raise InputError(
                f"Give episodes that share a frame stride and an action width, got {sorted(kinds)}."
            )
        (self.frame_stride, self.action_dim), self._episodes = kinds.pop(), list(episodes)
        self.name, self.record = "The list of episodes", {}
        self.lengths, self.frame_shape = (
            np.array([len(one.frames) for one in episodes]),
            episodes[0].frames.shape[1:],
        )
        self.widths = {name: 1 for name in LABELS if all(getattr(one, name) is not None for one in episodes)}
        if all(one.states is not None for one in episodes):
            self.widths[STATE] = np.asarray(episodes[0].states)[0].size

    def scenery(self, index: int) -> str | None:
        return self._episodes[index].scenery

    def _reading(self) -> AbstractContextManager[Read]:
        def read(column: str, index: int, rows: slice) -> np.ndarray:
            episode, length = self._episodes[index], self.lengths[index]
            if column in LABELS:
                return np.full(length, getattr(episode, column))[rows]
            joined = episode.actions.reshape(length - 1, self.frame_stride * self.action_dim)
            return np.asarray({PIXELS: episode.frames, ACTION: joined, STATE: episode.states}[column])[rows]

        return nullcontext(read)

    def _digest(self) -> str:
        return episodes_digest(self._episodes)


def episodes_digest(episodes: Iterable[Episode]) -> str:
    return arrays_digest(part for episode in episodes for part in (episode.frames, episode.actions))


def arrays_digest(arrays: Iterable[np.ndarray]) -> str:
    found = hashlib.sha256()
    for array in arrays:
        found.update(f"{array.shape}{array.dtype}".encode())
        for part in _slabs(array):
            found.update(part.tobytes())
    return found.hexdigest()


def _slabs(array: np.ndarray) -> Iterator[np.ndarray]:
    """So that no copy of the whole is made."""
    rows = np.atleast_1d(array)
    return (rows[first : first + 256] for first in range(0, len(rows), 256))


def _numpy(column: Any) -> Any:
    if isinstance(column, list | tuple) and len({np.shape(one) for one in column}) > 1:
        return [_numpy(one) for one in column]
    return np.asarray(column.detach().cpu() if hasattr(column, "detach") else column)


def holds_numbers(file: Path) -> bool:
    """NumPy stores anything else as a pickle, which is never opened."""
    with file.open("rb") as stream:
        return b"'descr': '|O'" not in stream.read(128)


def holds_episodes(file: Path) -> bool:
    """Whether an `.npy` has the axes of frames with an entry for each episode."""
    return holds_numbers(file) and len(_OnDisk(file).shape) == 5
