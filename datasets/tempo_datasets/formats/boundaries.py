"""Where a flat data set's episodes begin and end, by whichever of the usual columns it has."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tempo_datasets.errors import InputError

ACTION_NAMES = ("action", "actions")
LENGTH_NAMES = ("ep_len", "lengths", "episode_lengths")
EPISODE_NAMES = ("ep_idx", "episode_idx", "episode_index", "episode_id")
END_NAMES = (
    *("terminals", "timeouts", "terminations", "truncations"),
    *("terminated", "truncated", "dones", "done", "is_last"),
)
STEP_NAMES = ("step_idx", "step_index", "frame_idx", "frame_index")
BOUNDARY_NAMES = (*LENGTH_NAMES, "ep_offset", "episode_ends", *EPISODE_NAMES, *END_NAMES)
USUAL_NAMES = ("ep_len", "ep_offset", "ep_idx", "episode_idx", "episode_index", "terminals", "timeouts")
Columns = Mapping[str, Any]  # each has a shape and a dtype, and gives an array for a slice of rows


UNREAD = np.array(None)  # stands for a column that cannot be used, so that it is named as left out


def role_of(label: str) -> str:
    """A column's name without its groups and its letter case."""
    return label.rpartition("/")[2].lower()


def labelled(columns: Iterable[str], names: tuple[str, ...]) -> list[str]:
    """The columns that have one of those names, the least nested first, and then in the names' order."""
    found = [label for label in columns if role_of(label) in names]
    return sorted(found, key=lambda label: (label.count("/"), names.index(role_of(label))))


def episodes_in(name: str, every_column: Columns, lone: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's first row, and how many it has. With `lone`, unmarked rows are one episode."""

    def values(*names: str) -> list[np.ndarray]:
        return [np.ravel(columns[label][:]) for label in labelled(columns, names)]

    # A column such as infos/done or obs/lengths may mean anything, so it counts only where these are missing.
    if usual := {label: every_column[label] for label in USUAL_NAMES if label in every_column}:
        marks = {label: one for label, one in every_column.items() if label.lower() in END_NAMES}
        columns: Columns = {**usual, **marks}
    else:
        columns = every_column
    indices = values(*EPISODE_NAMES)
    if counts := values(*LENGTH_NAMES) or [
        np.diff(np.trim_zeros(ends, "b").astype(np.int64), prepend=0) for ends in values("episode_ends")
    ]:
        if ((lengths := counts[0].astype(np.int64)) < 0).any():
            raise InputError(
                f"An episode of {name} ends before it begins. If recordings were joined, count episode_ends "
                "from the first row of all."
            )
        starts = (values("ep_offset") or [lengths.cumsum() - lengths])[0]
    elif indices:
        clocks = labelled(every_column, STEP_NAMES) + labelled(every_column, ("timestamp", "timestamps"))
        clock = [np.ravel(every_column[one][:]) for one in clocks[:1]]
        starts = _runs(name, indices[0], *(one for one in clock if len(one) == len(indices[0])))
        lengths = np.diff(starts, append=len(indices[0]))
    elif flags := values(*END_NAMES):
        if len({len(one) for one in flags}) > 1:
            raise InputError(f"The end flags of {name} differ in length. Give each a value for every row.")
        ends = np.any(flags, axis=0)
        # Some loaders flag the last few rows, or every row at the goal. Such a run ends one episode.
        starts = np.flatnonzero(np.append(True, ends[:-1] & ~ends[1:]))
        lengths = np.diff(starts, append=len(ends))
    elif lone and columns:
        rows = max(columns.values(), key=lambda one: (len(one.shape), one.shape[0])).shape[0]  # of the frames
        starts, lengths = np.array([0]), np.array([rows])
    else:
        raise InputError(
            f"{name} has no column that marks its episodes, such as ep_len, episode_ends, ep_idx or "
            f"terminals. It has: {', '.join(columns) or 'none'}."
        )
    if not lengths.any():
        raise InputError(f"{name} holds no episodes.")
    return np.array(starts, np.int64)[lengths > 0], lengths[lengths > 0]


def _runs(name: str, index: np.ndarray, clock: np.ndarray | None = None) -> np.ndarray:
    """First rows. Joined recordings repeat their episodes' numbers, and each then starts its clock anew."""
    begins = np.diff(index, prepend=np.nan) != 0
    anew = np.zeros(len(index), bool) if clock is None or not len(clock) else clock == clock.min()
    if clock is not None:
        begins[1:] |= anew[1:] & (clock[1:] < clock[:-1])
    starts = np.flatnonzero(begins)
    _, which, counts = np.unique(index[starts], return_inverse=True, return_counts=True)
    if not anew[starts[counts[which] > 1]].all():
        raise InputError(
            f"The episodes of {name} are interleaved, or share their numbers. If recordings were joined, "
            "renumber the episodes, or add a frame_index. Otherwise sort the rows by episode, then by time."
        )
    return starts


def rows_after_gaps(columns: Columns, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Within episodes, where the step index rises by more than it usually does."""
    labels = [
        one for one in labelled(columns, STEP_NAMES) if columns[one].shape[0] >= (starts + lengths).max()
    ]
    within = np.concatenate(
        [np.arange(one + 1, one + rows) for one, rows in zip(starts, lengths, strict=True)]
    )
    if not labels or not len(within):
        return within[:0]
    steps = np.ravel(columns[labels[0]][:]).astype(np.int64)
    rises = steps[within] - steps[within - 1]
    return within[rises > max(1, 1.5 * np.median(rises))]


def require_agreement(name: str, columns: Columns, starts: np.ndarray, lengths: np.ndarray) -> None:
    """Refuse episodes that an index of episodes or of steps contradicts. Drop their padding first."""
    checks = (
        (EPISODE_NAMES, np.not_equal, "its episode index changes"),
        (STEP_NAMES, np.greater, "its step index goes back"),
    )
    ends = starts + lengths
    for names, breaks, what in checks:
        for label in labelled(columns, names)[:1]:
            if (names is STEP_NAMES or "/" not in label) and columns[label].shape[0] >= ends.max():
                column = np.ravel(columns[label][:])
                rows = np.flatnonzero(breaks(column[:-1], column[1:])) + 1
                if (inside := rows.searchsorted(ends) > rows.searchsorted(starts, "right")).any():
                    raise InputError(
                        f"Within episode {inside.argmax()} of {name}, {what}. Sort the rows by episode "
                        "and by step, as numbers, and check that the episodes' marks cover every "
                        "recording that was joined."
                    )
