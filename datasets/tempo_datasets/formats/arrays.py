"""Plain arrays: in memory, in an `.npz` such as OGBench's, in a folder of `.npy` files, or as episodes."""

import hashlib
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from tempo_datasets.cache import made_once
from tempo_datasets.dataset import ACTION, LABELS, PIXELS, STATE, Dataset, Read
from tempo_datasets.episodes import Episode
from tempo_datasets.errors import InputError
from tempo_datasets.files import digest, file_digest
from tempo_datasets.formats.boundaries import (
    ACTION_NAMES,
    BOUNDARY_NAMES,
    END_NAMES,
    LENGTH_NAMES,
    Columns,
    labelled,
    role_of,
)
from tempo_datasets.formats.flat import FlatDataset
from tempo_datasets.formats.pixels import DICT_NAME
from tempo_datasets.home import cache_folder


class Arrays(FlatDataset):
    """Columns by name: flat with one that marks the episodes, or with an entry for each episode."""

    def __init__(self, columns: Mapping[str, Any], key: str | None = None) -> None:
        try:
            self._flat = flattened({name: _numpy(one) for name, one in _unnested(columns)})
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Each column must be an array, or a list of one for each episode: {error}"
            ) from error
        self._key = key
        super().__init__(DICT_NAME, "arrays", key)

    def _columns(self) -> AbstractContextManager[Columns]:
        return nullcontext(self._flat)

    def _digest(self) -> str:
        numbers = {name: one for name, one in sorted(self._flat.items()) if one.dtype.kind in "buif"}
        contents = digest([list(numbers), arrays_digest(numbers.values())])
        return digest([contents, self._key]) if self._key else contents


class NumpyFiles(FlatDataset):
    """An `.npz` is unpacked into the cache, since a compressed column cannot be read in part."""

    def __init__(self, path: Path, key: str | None) -> None:
        self._files = sorted((path if path.is_dir() else _unpacked(path)).glob("[!.]*.npy"))
        self._path = path
        if pickled := [
            one.stem for one in self._files if one.stem in (PIXELS, *ACTION_NAMES) and not holds_numbers(one)
        ]:
            raise InputError(
                f"{path} holds {pickled[0]} as a pickle, which is never opened. Join the episodes with "
                "np.concatenate, and save their lengths as ep_len."
            )
        super().__init__(str(path), "NumPy", key)

    def _columns(self) -> AbstractContextManager[Columns]:
        return nullcontext(
            flattened({file.stem: _OnDisk(file) for file in self._files if holds_numbers(file)})
        )

    def _digest(self) -> str:
        files = self._files if self._path.is_dir() else [self._path]
        return self._with_camera(
            digest([[self._path.is_dir() and one.name, file_digest(one)] for one in files])
        )


class _OnDisk:
    """Maps its file anew for each read, so that the pages already read do not stay in the process."""

    def __init__(self, path: Path, shape: tuple[int, ...] | None = None) -> None:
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


def _unnested(columns: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, one in columns.items():
        yield from (
            _unnested(one, f"{prefix}{name}/") if isinstance(one, Mapping) else [(f"{prefix}{name}", one)]
        )


def _numpy(column: Any) -> Any:
    if isinstance(column, list | tuple) and len({np.shape(one) for one in column}) > 1:
        return [_numpy(one) for one in column]
    return np.asarray(column.detach().cpu() if hasattr(column, "detach") else column)


def flattened(columns: dict[str, Any]) -> dict[str, Any]:
    """Columns that have an entry for each episode are laid end to end. Others pass unchanged."""
    ragged = any(isinstance(one, list) for one in columns.values())
    if not (ragged or any(len(one.shape) == 5 for one in columns.values())):
        return columns
    entries = {
        name: one
        for name, one in columns.items()
        if role_of(name) not in BOUNDARY_NAMES and (isinstance(one, list) or len(one.shape) > 1)
    }
    counts = [
        [len(entry) for entry in one] if isinstance(one, list) else [one.shape[1]] * one.shape[0]
        for one in entries.values()
    ]
    lengths = np.max(counts, axis=0)
    flat = {"ep_len": lengths, "ep_offset": lengths.cumsum() - lengths}
    ends = [entry for name in labelled(columns, END_NAMES) for entry in columns[name][:]]
    stated = labelled(columns, LENGTH_NAMES)
    if not stated and any(np.any(np.atleast_1d(entry)[:-1]) for entry in ends):
        raise InputError("An entry has a terminal before its end. Give each episode's length as ep_len.")
    if stated:
        flat["ep_len"] = np.minimum(np.ravel(columns[stated[0]][:]), lengths)
    for (name, one), rows in zip(entries.items(), counts, strict=True):
        if role_of(name) in ACTION_NAMES and np.array_equal(rows, lengths - 1):
            flat[name] = np.concatenate(
                [np.append(entry, np.full((1, *entry.shape[1:]), np.nan), 0) for entry in one[:]]
            )
        elif np.array_equal(rows, lengths):
            flat[name] = (
                np.concatenate(one) if isinstance(one, list) else one.reshape(sum(rows), *one.shape[2:])
            )
        elif role_of(name) in (PIXELS, *ACTION_NAMES):
            raise InputError(
                f"An episode of {lengths[0]} rows has {rows[0]} in {name}. Give a row for each frame."
            )
    return flat


def holds_numbers(file: Path) -> bool:
    """NumPy stores anything else as a pickle, which is never opened."""
    with file.open("rb") as stream:
        return b"'descr': '|O'" not in stream.read(128)


def holds_episodes(file: Path) -> bool:
    """Whether an `.npy` has the axes of frames with an entry for each episode."""
    return holds_numbers(file) and np.load(file, mmap_mode="r").ndim == 5


def _unpacked(path: Path) -> Path:
    folder = cache_folder("datasets") / file_digest(path)[:32]
    with made_once(folder) as draft, zipfile.ZipFile(path) as archive:
        if draft:
            needed, free = (
                sum(one.file_size for one in archive.infolist()),
                shutil.disk_usage(folder.parent).free,
            )
            if needed > free:
                raise InputError(
                    f"{path} unpacks to {needed / 1e9:.1f} GB, and {folder.parent} has {free / 1e9:.1f} GB "
                    "free. Set TEMPO_HOME to a larger disk."
                )
            archive.extractall(draft)
    return folder
