"""A LeRobot folder as flat columns. Vectors are held in memory, and frames are decoded on demand."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tempo_datasets.dataset import ACTION, undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.files import folder_digest
from tempo_datasets.formats.boundaries import ACTION_NAMES, Columns, labelled
from tempo_datasets.formats.flat import FlatDataset
from tempo_datasets.formats.lerobot.layout import Entry, Layout
from tempo_datasets.formats.lerobot.seeking import Playhead
from tempo_datasets.formats.lerobot.tables import CellReader, vectors_in
from tempo_datasets.formats.pictures import Cell, Cells, decoded

EPISODE, TIME = "episode_index", "timestamp"
BOOKKEEPING = (EPISODE, TIME, "frame_index", "index", "task_index")
STATE, STATE_ALIAS = "observation.state", "proprio"  # the name that a task's states are looked for under


class Rows(NamedTuple):
    """An episode's place in a parquet file."""

    table: Path
    rows: np.ndarray


class LeRobotData(FlatDataset):
    """A recording of LeRobot's. Its frames are the first camera's, unless `key` names another."""

    def __init__(self, folder: Path, key: str | None) -> None:
        self._layout = layout = Layout.of(folder)
        self._lengths = np.array([one.length for one in layout.entries])
        cameras = [name for name, one in layout.features.items() if one["dtype"] in ("image", "video")]
        numbers = {
            name: len(one["shape"])
            for name, one in layout.features.items()
            if one["dtype"].startswith(("float", "int", "uint", "bool"))
        }
        self._places, self._vectors = _read_tables(layout, [name for name in numbers if numbers[name] < 2])
        if lost := [
            name
            for name in labelled(numbers, ACTION_NAMES)
            if numbers[name] < 2 and name not in self._vectors
        ]:
            raise InputError(f"Some rows of {folder} lack {lost[0]}, or differ in its width. Fill them in.")
        self._large = [*cameras, *(name for name in numbers if numbers[name] > 1)]
        with self._cells() as cells:
            self._first_rows = {name: cell(0, 0) for name, cell in cells.items()}

        parts = [name for name in self._vectors if name.partition(".")[0] in ACTION_NAMES]
        if joins := bool(parts) and not labelled(numbers, ACTION_NAMES):
            self._vectors[ACTION] = np.hstack([self._vectors[name] for name in parts])
        if STATE in self._vectors:
            self._vectors.setdefault(STATE_ALIAS, self._vectors[STATE])
        self._camera = key or min(cameras, key=lambda name: "depth" in name.lower(), default=None)
        super().__init__(str(folder), "lerobot", self._camera)
        self.record["fps"] = layout.fps
        if joins:
            self.sources = {**self.sources, ACTION: (label := " + ".join(parts))}
            self._vectors[label] = self._vectors[ACTION]
        hidden = (*BOOKKEEPING, *parts * joins)
        self.unused = tuple(name for name in self.unused if name in layout.features and name not in hidden)

    @contextmanager
    def _columns(self) -> Iterator[Columns]:
        with self._cells() as cells:
            large = {
                name: Cells(f"{self.name}#{name}", self._lengths, self._first_rows[name], cell)
                for name, cell in cells.items()
            }
            yield {**large, **self._vectors, "ep_len": self._lengths}

    @contextmanager
    def _cells(self) -> Iterator[dict[str, Cell]]:
        """A reader for each large column. They keep their place, so each reading has its own."""
        with ExitStack() as stack:
            yield {
                name: partial(self._filmed, stack.enter_context(closing(Playhead())), name)
                if self._layout.features[name]["dtype"] == "video"
                else partial(self._stored, CellReader(), name)
                for name in self._large
            }

    def _filmed(self, playhead: Playhead, camera: str, episode: int, row: int) -> np.ndarray:
        clip = self._layout.entries[episode].clips[camera]
        time = self._vectors[TIME][self._lengths[:episode].sum() + row].item()
        return playhead.frame(clip.file, clip.seconds + time)

    def _stored(self, read: CellReader, name: str, episode: int, row: int) -> np.ndarray:
        table, rows = self._places[episode]
        value, kind = read(table, name, int(rows[row])), self._layout.features[name]["dtype"]
        if kind != "image":
            return np.array(value, kind)
        if value["bytes"]:
            with undamaged(table):
                return decoded(io.BytesIO(value["bytes"]))
        if not (file := self._layout.folder / value["path"]).is_file():
            raise InputError(f"{self._layout.folder} is incomplete: it lacks {value['path']}. Copy it there.")
        with undamaged(file):
            return decoded(file)

    def _digest(self) -> str:
        return folder_digest(self._layout.folder, self._camera)


def _read_tables(layout: Layout, names: list[str]) -> tuple[list[Rows], dict[str, np.ndarray]]:
    """Each episode's place, and the columns of vectors that all episodes have, end to end."""
    read = cache(partial(vectors_in, names=list(dict.fromkeys([*names, EPISODE, TIME]))))

    def rows_in(table: Path, entry: Entry) -> np.ndarray:
        if lacking := [name for name in (EPISODE, TIME) if name not in read(table)]:
            raise InputError(f"{table} has no column {lacking[0]}, which LeRobot always writes. Add it.")
        numbers = read(table)[EPISODE].ravel()
        return np.flatnonzero(numbers == entry.number) if layout.shares_files else np.arange(len(numbers))

    def place(entry: Entry) -> Rows:
        table, rows = entry.table, rows_in(entry.table, entry)
        # Version 3 reads all of data/ as one table, so LeRobot never notices a wrong file number in meta/.
        if not len(rows) and layout.shares_files:
            others = sorted(layout.folder.glob("data/*/[!.]*.parquet"))
            table = next((one for one in others if len(rows_in(one, entry))), table)
            rows = rows_in(table, entry)
        if len(rows) != entry.length:
            raise InputError(
                f"{table} has {len(rows):,} rows of episode {entry.number}, and meta/episodes gives it "
                f"{entry.length:,}. Copy both again from the same recording."
            )
        return Rows(table, rows)

    places = list(map(place, layout.entries))
    tables = [read(table) for table in dict.fromkeys(table for table, _ in places)]
    shared = [
        name
        for name, first in tables[0].items()
        if all(name in one and one[name].shape[1] == first.shape[1] for one in tables)
    ]
    return places, {name: np.concatenate([read(one)[name][rows] for one, rows in places]) for name in shared}
