"""Each listed episode's rows in a LeRobot folder's tables."""

from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tempo_datasets.errors import InputError
from tempo_datasets.formats.lerobot.layout import Entry, Layout, require_files
from tempo_datasets.formats.lerobot.tables import vectors_in

EPISODE, TIME, COUNT = "episode_index", "timestamp", "frame_index"


class Rows(NamedTuple):
    """An episode's place in a parquet file, and its vectors."""

    entry: Entry
    table: Path
    rows: np.ndarray
    vectors: dict[str, np.ndarray]


def read_rows(layout: Layout, names: list[str]) -> list[Rows]:
    read = cache(partial(vectors_in, names=list(dict.fromkeys([*names, EPISODE, TIME, COUNT]))))
    # Version 3 reads all of data/ as one table, so LeRobot never notices a wrong file number in meta/.
    others = sorted(layout.folder.glob("data/*/[!.]*.parquet")) if layout.shares_files else []
    require_files(layout.folder, others or [one.table for one in layout.entries])

    def rows_in(table: Path, entry: Entry) -> np.ndarray:
        if not table.is_file():
            return np.zeros(0, int)
        if lacking := [name for name in (EPISODE, TIME) if name not in read(table)]:
            raise InputError(f"{table} has no column {lacking[0]}, which LeRobot always writes. Add it.")
        numbers = read(table)[EPISODE].ravel()
        return np.flatnonzero(numbers == entry.number) if layout.shares_files else np.arange(len(numbers))

    def place(entry: Entry) -> Rows:
        table = next((one for one in (entry.table, *others) if len(rows_in(one, entry))), entry.table)
        require_files(layout.folder, [table])
        if len(rows := rows_in(table, entry)) != entry.length:
            raise InputError(
                f"{table} has {len(rows):,} rows of episode {entry.number}, and meta/episodes gives it "
                f"{entry.length:,}. Take both from one recording, and renumber the episodes of joined ones."
            )
        counts = read(table)[COUNT][rows].ravel() if COUNT in read(table) else np.arange(len(rows))
        if len(np.unique(counts)) == len(rows):  # a video's frames are in the order of their index
            rows, counts = rows[counts.argsort()], np.sort(counts)
        vectors = {name: one[rows] for name, one in read(table).items()}
        return Rows(entry, table, rows, vectors | {COUNT: counts[:, None]})

    return list(map(place, layout.entries))


def joined(episodes: list[Rows]) -> dict[str, np.ndarray]:
    """The columns of vectors that all episodes have, end to end."""
    each = [one.vectors for one in episodes]
    return {
        name: np.concatenate([one[name] for one in each])
        for name, first in each[0].items()
        if all(name in one and one[name].shape[1] == first.shape[1] for one in each)
    }
