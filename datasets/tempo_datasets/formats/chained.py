"""Several files as one data set, such as ALOHA's, which has a file for each episode."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from tempo_datasets.dataset import ACTION, PIXELS, Dataset, Read
from tempo_datasets.errors import InputError
from tempo_datasets.files import digest


class Chained(Dataset):
    def __init__(self, name: str, parts: Sequence[Dataset]) -> None:
        self.name, self._parts, first = name, parts, parts[0]
        for part in parts:
            if _kind(part) != _kind(first):
                raise InputError(
                    f"{part.name} has {_kind(part)}, and {first.name} has {_kind(first)}. Give one "
                    "of them, or a folder whose recordings are alike."
                )
        self._places = [(place, index) for place, part in enumerate(parts) for index in range(len(part))]
        self.lengths, self.record = np.concatenate([one.lengths for one in parts]), dict(first.record)
        self.frame_shape, self.action_dim, self.sources = first.frame_shape, first.action_dim, first.sources
        self.widths = {
            column: width
            for column, width in first.widths.items()
            if all(one.widths.get(column) == width for one in parts)
        }
        self.unused = tuple(dict.fromkeys(column for one in parts for column in one.unused))
        self.notes = (
            f"It joins {len(parts):,} files.",
            *dict.fromkeys(note for one in parts for note in one.notes),
        )

    @contextmanager
    def _reading(self) -> Iterator[Read]:
        with ExitStack() as stack:  # one part at a time, since a process may open only so many files
            opened: dict[int, Read] = {}

            def read(column: str, index: int, rows: slice) -> np.ndarray:
                place, within = self._places[index]
                if place not in opened:
                    stack.close()
                    opened.clear()
                    opened[place] = stack.enter_context(self._parts[place].reading())
                label = column if column in (PIXELS, ACTION) else self.sources.get(column) or column
                return opened[place](label, within, rows)

            yield read

    def _digest(self) -> str:
        return digest([one.sha256 for one in self._parts])


def _kind(data: Dataset) -> str:
    frames = f"frames of {data.frame_shape} in {data.sources[PIXELS]}" if data.frame_shape else "no frames"
    return f"{frames}, {data.action_dim} action axes" + (f", {data.fps:g} steps a second" if data.fps else "")
