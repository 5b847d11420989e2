"""Nested arrays, or arrays with an entry for each episode, as flat columns that are read on demand."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tempo_datasets.dataset import PIXELS
from tempo_datasets.errors import InputError
from tempo_datasets.formats.boundaries import (
    ACTION_NAMES,
    BOUNDARY_NAMES,
    END_NAMES,
    EPISODE_NAMES,
    LENGTH_NAMES,
    UNREAD,
    Columns,
    labelled,
    role_of,
)
from tempo_datasets.formats.pixels import stacked_frames
from tempo_datasets.names import natural

MOST_STACKED = 8  # frames in a row; an entry of more is an episode
EPISODE_GROUP = re.compile(r"(?:.*?/)??(?:demo|episode|ep|traj|trajectory)[_-]?(\d+)/(.+)", re.IGNORECASE)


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
    """A stored array with the episodes as its first axis, which can be laid end to end."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._array[rows]

    def reshape(self, *_: int) -> Joined:
        counts = [self.shape[1]] * self.shape[0]
        return Joined(self, self.shape[2:], counts, lambda episode, rows: self._array[episode, rows])


def unnested(columns: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, one in columns.items():
        yield from (
            unnested(one, f"{prefix}{name}/") if isinstance(one, Mapping) else [(f"{prefix}{name}", one)]
        )


def columns_of(name: str, arrays: Mapping[str, Any]) -> Columns:
    """From arrays by path. Groups such as robomimic's `data/demo_0` are episodes, in numerical order."""
    episodes: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
    others = {}
    for path, array in arrays.items():
        if not (found := EPISODE_GROUP.fullmatch(path)):
            others[path] = UNREAD
        elif not getattr(array, "shape", ()):
            others[found[2]] = UNREAD
        elif found[2] in (episode := episodes[path[: found.start(1)], int(found[1])]):
            raise InputError(f"{name} has two episodes with the number of {path}. Give each its own.")
        else:
            episode[found[2]] = array
    if episodes:
        order = sorted(episodes, key=lambda one: (natural(one[0]), one[1]))
        return others | _joined(
            name, {f"{group}{number}": episodes[group, number] for group, number in order}
        )
    if any(isinstance(one, list) for one in arrays.values()):
        return _flattened(arrays)
    if not (stacked := [path for path, one in arrays.items() if len(one.shape) == 5]):
        return arrays
    if _rows_are_steps(arrays, *arrays[stacked[0]].shape[:2]):
        raise stacked_frames(f"{stacked[0]} of {name}")
    return _flattened(
        {path: one if hasattr(one, "reshape") else Stacked(one) for path, one in arrays.items()}
    )


def _rows_are_steps(columns: Columns, rows: int, each: int) -> bool:
    """Whether frames of shape `(rows, each, H, W, 3)` are a stack for each step, and not episodes."""

    def vectors(*names: str) -> list[np.ndarray]:
        found = (columns[one] for one in labelled(columns, names))
        return [np.ravel(one[:]) for one in found if one.shape and one.shape[1:] in ((), (1,))]

    if counts := vectors(*LENGTH_NAMES, "episode_ends"):
        return len(counts[0]) != rows
    if indices := vectors(*EPISODE_NAMES):
        return len(np.unique(indices[0])) < rows
    actions = [columns[one] for one in labelled(columns, ACTION_NAMES)[:1]]
    if actions and len(actions[0].shape) > 2:
        return each <= MOST_STACKED and bool(vectors(*END_NAMES))
    return each <= MOST_STACKED and bool(
        vectors(*END_NAMES) or any(one.dtype.kind == "f" or len(one.shape) == 1 for one in actions)
    )


def _flattened(columns: Columns) -> dict[str, Any]:
    """Columns that have an entry for each episode are laid end to end."""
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
    spare = [name for name in columns if name not in flat and role_of(name) not in BOUNDARY_NAMES]
    return flat | {name: UNREAD if getattr(columns[name], "shape", True) else columns[name] for name in spare}


def _joined(name: str, groups: dict[str, dict[str, Any]]) -> dict[str, Any]:
    episodes = list(groups.values())

    def column(label: str) -> Joined:
        first, counts = episodes[0][label], [one[label].shape[0] for one in episodes]
        return Joined(first, first.shape[1:], counts, lambda episode, rows: episodes[episode][label][rows])

    every = dict(ChainMap(*episodes))
    odd = {
        label: [
            group
            for group, one in groups.items()
            if label not in one or one[label].shape[1:] != like.shape[1:]
        ]
        for label, like in every.items()
    }
    shared, cameras = (
        [one for one in every if not odd[one]],
        [one for one in every if len(every[one].shape) > 3],
    )
    for label in labelled(every, ACTION_NAMES)[:1] + cameras * set(cameras).isdisjoint(shared):
        if odd[label]:
            raise InputError(
                f"{odd[label][0]} of {name} lacks {label} with rows of shape {every[label].shape[1:]}, which "
                "other episodes have. Give all of them the same, or remove that episode."
            )
    if not shared:
        raise InputError(f"The episodes of {name} have no column in common.")
    counts = {label: np.array([one[label].shape[0] for one in episodes]) for label in shared}
    lengths = counts[max(shared, key=lambda label: len(episodes[0][label].shape))]  # of the frames
    kept: dict[str, Any] = {**dict.fromkeys(every, UNREAD), "ep_len": lengths}
    for label in shared:
        fewer = set((lengths - counts[label]).tolist())
        if role_of(label) in ACTION_NAMES and fewer not in ({0}, {1}):
            raise InputError(
                f"Each episode of {name} must have as many {label} as frames, or each one fewer."
            )
        if label != "ep_len" and (fewer == {0} or role_of(label) in ACTION_NAMES):
            kept[label] = column(label)
    return kept
