"""Stores of nested arrays, HDF5 and zarr, as flat columns that are read only when they are asked for."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tempo_datasets.errors import InputError
from tempo_datasets.formats.arrays import flattened
from tempo_datasets.formats.boundaries import ACTION_NAMES, Columns, role_of

EPISODE_GROUP = re.compile(r"(?:.*?/)??(?:demo|episode|ep|traj|trajectory)_?(\d+)/(.+)", re.IGNORECASE)


class Joined:
    """A column whose episodes are stored apart. `read(episode, rows)` gives part of one."""

    def __init__(
        self, like: Any, shape: tuple[int, ...], counts: list[int], read: Callable[[int, slice], Any]
    ) -> None:
        self.shape, self.dtype = (sum(counts), *shape), like.dtype
        self._firsts, self._read = np.cumsum([0, *counts]), read

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, step = rows.indices(self.shape[0])
        parts = [np.zeros((0, *self.shape[1:]), self.dtype)]
        for episode in range(self._firsts.searchsorted(start, "right") - 1, self._firsts.searchsorted(stop)):
            first, last = self._firsts[episode : episode + 2].tolist()
            parts.append(self._read(episode, slice(max(start, first) - first, min(stop, last) - first)))
        return np.concatenate(parts)[::step]


class Stacked:
    """A stored array with the episodes as its first axis, which `flattened` can lay end to end."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._array[rows]

    def reshape(self, *_: int) -> Joined:
        counts = [self.shape[1]] * self.shape[0]
        return Joined(self, self.shape[2:], counts, lambda episode, rows: self._array[episode, rows])


def columns_of(name: str, arrays: Mapping[str, Any]) -> Columns:
    """From arrays by path. Groups such as robomimic's `data/demo_0` are episodes, in numerical order."""
    episodes: dict[int, dict[str, Any]] = defaultdict(dict)
    for path, array in arrays.items():
        if (found := EPISODE_GROUP.fullmatch(path)) and array.shape:
            if found[2] in episodes[int(found[1])]:
                raise InputError(f"{name} has two episodes with the number of {path}. Give each its own.")
            episodes[int(found[1])][found[2]] = array
    if episodes:
        return _joined(name, [episodes[number] for number in sorted(episodes)])
    stacked = any(len(array.shape) == 5 for array in arrays.values())
    return flattened({path: Stacked(array) for path, array in arrays.items()}) if stacked else arrays


def _joined(name: str, episodes: list[dict[str, Any]]) -> Columns:
    def column(label: str) -> Joined:
        first, counts = episodes[0][label], [one[label].shape[0] for one in episodes]
        return Joined(first, first.shape[1:], counts, lambda episode, rows: episodes[episode][label][rows])

    shared = [label for label in episodes[0] if all(label in one for one in episodes)]
    if not shared:
        raise InputError(f"The episodes of {name} have no column in common.")
    counts = {label: np.array([one[label].shape[0] for one in episodes]) for label in shared}
    lengths = counts[max(shared, key=lambda label: len(episodes[0][label].shape))]  # of the frames
    kept: dict[str, Any] = {"ep_len": lengths}
    for label in shared:
        fewer = set((lengths - counts[label]).tolist())
        if role_of(label) in ACTION_NAMES and fewer not in ({0}, {1}):
            raise InputError(
                f"Each episode of {name} must have as many {label} as frames, or each one fewer."
            )
        if fewer == {0} or role_of(label) in ACTION_NAMES:
            kept[label] = column(label)
    return kept
