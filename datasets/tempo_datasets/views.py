"""A data set read in another way: its actions as offsets from a position, or several sensors as one frame."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial

import numpy as np

from tempo_datasets.dataset import ACTION, PIXELS, Dataset, Read
from tempo_datasets.errors import InputError
from tempo_datasets.files import digest
from tempo_datasets.names import full_name
from tempo_datasets.sensors import TILE, Sensors

MINUS = "action-"  # in a list of columns, before the position that the actions are targets of
MARGIN = 0.5  # of a value's recorded range, on either side, which it may still take


class View(Dataset):
    """The episodes of `source`, for a subclass to read differently."""

    def __init__(self, source: Dataset) -> None:
        self._source, self.name, self.record = source, source.name, dict(source.record)
        self.lengths, self.frame_shape = source.lengths, source.frame_shape
        self.frame_stride = source.frame_stride
        self.action_dim, self.widths = source.action_dim, dict(source.widths)
        self.sources, self.unused, self.notes = source.sources, source.unused, source.notes
        self.scaled_to = source.scaled_to

    def scaled(self, side: int) -> Dataset:
        if (source := self._source.scaled(side)) is self._source:
            return self
        view = copy.copy(self)
        view._source, view.scaled_to = source, source.scaled_to
        return view

    def _read(self, source: Read, column: str, index: int, rows: slice) -> np.ndarray:
        return source(column, index, rows)

    @contextmanager
    def _reading(self) -> Iterator[Read]:
        with self._source.reading() as source:
            yield partial(self._read, source)

    def _digest(self) -> str:
        return self._source.sha256


class Offsets(View):
    """Absolute targets, less the position that was measured at the same step."""

    def __init__(self, source: Dataset, position: str) -> None:
        super().__init__(source)
        source.require(ACTION, position)
        if source.frame_stride != 1 or source.widths[position] != source.action_dim:
            raise InputError(
                f"To be the position of its targets, {position} of {source.name} needs {source.action_dim} "
                f"values at every step. It has {source.widths[position]} every {source.frame_stride}."
            )
        self._position = self.record["targets_of"] = position
        self.sources = {**source.sources, ACTION: f"{source.sources.get(ACTION) or ACTION} less {position}"}
        self.unused = tuple(one for one in source.unused if one != source.sources.get(position, position))

    def _read(self, source: Read, column: str, index: int, rows: slice) -> np.ndarray:
        found = source(column, index, rows)
        if column != ACTION:
            return found
        return found.astype(np.float64) - source(self._position, index, rows).reshape(found.shape)

    def _digest(self) -> str:
        return digest([self._source.sha256, MINUS, self._position])


class Tiled(View):
    """Several cameras and vectors, with each row's as one frame. The first camera's data gives the rest."""

    def __init__(self, cameras: Sequence[Dataset], proprio: Sequence[str], names: Sequence[str] = ()) -> None:
        """`names` are the cameras' in an observation, by default those that they have in the recording."""
        super().__init__(first := cameras[0])
        first.require(PIXELS)
        if any(not np.array_equal(one.lengths, first.lengths) for one in cameras):
            raise InputError(f"The cameras of {self.name} differ in their episodes' lengths. Name only one.")
        labels = [one.sources.get(PIXELS) or PIXELS for one in cameras]
        self._cameras = {name: one.scaled(TILE) for name, one in zip(names or labels, cameras, strict=True)}
        self._sensors = Sensors(
            {name: list(one.frame_shape[:2]) for name, one in self._cameras.items()},
            {name: range_of(first, name) for name in proprio},
        )
        self.frame_shape, self.record["sensors"] = (
            (TILE * self._sensors.across,) * 2 + (3,),
            asdict(self._sensors),
        )
        self.sources = {**first.sources, PIXELS: ", ".join([*self._cameras, *proprio])}
        seen = (*self._cameras, *labels, *(first.sources.get(one, one) for one in proprio))
        self.unused, self.scaled_to = tuple(one for one in first.unused if one not in seen), None

    def scaled(self, side: int) -> Dataset:
        return self

    def seen_by(self, sensors: Sensors) -> "Tiled":
        """With its vectors on the scale of other data's, which a model has learned from."""
        ours, theirs = (
            [list(one.cameras), [(name, len(low)) for name, (low, _) in one.proprio.items()]]
            for one in (self._sensors, sensors)
        )
        if ours != theirs:
            raise InputError(f"The model was trained on the sensors {theirs}, and {self.name} has {ours}.")
        if sensors == self._sensors:
            return self
        view = copy.copy(self)
        view._sensors, view.record = sensors, {**self.record, "sensors": asdict(sensors)}
        vars(view)["sha256"] = digest([self.sha256, view.record["sensors"]])  # its frames differ
        return view

    @contextmanager
    def _reading(self) -> Iterator[Read]:
        with ExitStack() as stack:
            readers = {name: stack.enter_context(one.reading()) for name, one in self._cameras.items()}
            first = next(iter(readers.values()))

            def read(column: str, index: int, rows: slice) -> np.ndarray:
                if column != PIXELS:
                    return first(column, index, rows)
                images = {name: camera(PIXELS, index, rows) for name, camera in readers.items()}
                return self._sensors.frames(
                    images | {one: first(one, index, rows) for one in self._sensors.proprio}
                )

            yield read

    def _digest(self) -> str:
        return digest([self._source.sha256, self.sources[PIXELS]])


def with_columns(open_camera: Callable[[str | None], Dataset], columns: Sequence[str]) -> Dataset:
    """`columns` has a camera first, or "" for the only one, then cameras, vectors or `action-POSITION`."""
    positions = [one.removeprefix(MINUS) for one in columns if one.startswith(MINUS)]
    first, *others = dict.fromkeys(one for one in columns if not one.startswith(MINUS)) or [""]
    if len(positions) > 1:
        raise InputError(f"Actions are the targets of one position, got {' and '.join(positions)}.")
    data = open_camera(first or None)
    for name in (*others, *positions):
        if name not in data.widths and (label := full_name(name, data.widths)):
            data.widths[name], data.sources = data.widths[label], {**data.sources, name: label}
    proprio = [one for one in others if one in data.widths]
    names = [first or data.sources.get(PIXELS) or PIXELS, *(one for one in others if one not in proprio)]
    cameras = list(map(open_camera, names[1:]))
    if first or positions:
        data.record["camera"] = data.sources.get(PIXELS) or first or PIXELS
    data = Offsets(data, positions[0]) if positions else data
    return Tiled([data, *cameras], proprio, names) if others else data


def range_of(data: Dataset, column: str) -> list[list[float]]:
    values = np.concatenate(data.column(column, range(len(data)))).reshape(-1, data.widths[column])
    if not np.isfinite(values).all():
        raise InputError(f"{column} of {data.name} has values that are not finite. Fill them in.")
    low, high = values.min(0).astype(float), values.max(0).astype(float)
    return [(low - MARGIN * (high - low)).tolist(), (high + MARGIN * (high - low)).tolist()]
