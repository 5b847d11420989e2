"""Several data sets as one to learn from, in which no held-out episode becomes a training episode."""

import math
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby

import numpy as np

from tempo_datasets.dataset import ACTION, PIXELS, Dataset, Read
from tempo_datasets.errors import InputError, require_choice
from tempo_datasets.files import digest
from tempo_datasets.frames import resize, same_aspect
from tempo_datasets.sensors import Sensors
from tempo_datasets.splits import SPLITS
from tempo_datasets.views import Tiled

RATE_SLACK = 0.05


def marks_of(data: Dataset, indices: Sequence[int] | np.ndarray) -> list[int]:
    """A checksum of each episode's actions, which finds it again in a data set of another order."""
    if isinstance(data, Joined):
        runs = groupby((data.places[index] for index in indices), key=lambda place: place[0])
        return [mark for part, run in runs for mark in marks_of(data.parts[part], [one[1] for one in run])]
    return [zlib.crc32(np.asarray(one, np.float32).tobytes()) for one in data.column(ACTION, indices)]


class Joined(Dataset):
    """The episodes of `parts`, at the smallest frame size and at a stride that all of them have.

    A train episode with closer frames than that stride gives one episode for each frame that it can start
    from. Each part keeps its own split, unless that would learn from an episode whose mark is in `held_out`.
    Then only such episodes are held out of it, since the others may have been learned from.
    """

    def __init__(self, parts: Sequence[Dataset], held_out: Collection[int] = ()) -> None:
        first = parts[0]
        for part in parts:
            part.require(PIXELS, ACTION)
            _require_alike(part, first)
        if len({one.sha256 for one in parts}) < len(parts):
            raise InputError("A data set is given twice. Give each once.")
        self.parts = [seen_by(one, _sensors_of(parts)) if "sensors" in one.record else one for one in parts]
        self.name, self.record = " + ".join(one.name for one in parts), _shared_record(self.parts)
        self.action_dim, self.sources = first.action_dim, first.sources
        self.frame_stride = self.record["frame_stride"] = math.lcm(*(one.frame_stride for one in parts))
        self.frame_shape, self.scaled_to = first.frame_shape, first.scaled_to
        if len({(one.frame_shape, one.scaled_to) for one in parts}) > 1:
            self.scaled_to = min(one.scaled_to or min(one.frame_shape[:2]) for one in parts)
            self.frame_shape = min(one.frame_shape for one in parts)
        self.notes = tuple(dict.fromkeys(note for one in parts for note in one.notes))
        self.unused = tuple(dict.fromkeys(column for one in parts for column in one.unused))
        position = self.record.get("targets_of", "")
        self.widths = {position: self.action_dim} if all(position in one.widths for one in parts) else {}

        self.places, lengths, held = [], [], []
        for place, part in enumerate(self.parts):
            every = self.frame_stride // part.frame_stride
            split = _held_out(part, held_out)
            self.record["parts"][place]["own_split"] = _is_its_own(part, split)
            for index, out in enumerate(split):
                rows = int(part.lengths[index])
                for phase in range(1 if out else max(1, min(every, rows - every))):
                    self.places.append((place, index, phase, every))
                    lengths.append(-(-(rows - phase) // every))
                    held.append(out)
        self.lengths, self._held = np.array(lengths), np.array(held)

    def indices(self, split: str) -> np.ndarray:
        require_choice("split", split, SPLITS)
        return np.flatnonzero(self._held == (split == "eval"))

    @contextmanager
    def _reading(self) -> Iterator[Read]:
        with ExitStack() as stack:
            readers = [stack.enter_context(one.reading()) for one in self.parts]

            def read(column: str, index: int, rows: slice) -> np.ndarray:
                place, within, phase, every = self.places[index]
                start, stop, step = phase + rows.start * every, phase + rows.stop * every, rows.step or 1
                if column == ACTION:
                    found = readers[place](ACTION, within, slice(start, stop))
                    return found.reshape(-1, self.frame_stride * self.action_dim)[::step]
                found = readers[place](column, within, slice(start, stop - every + 1, step * every))
                return resize(found, self.scaled_to) if column == PIXELS and self.scaled_to else found

            yield read

    def _digest(self) -> str:
        return digest([[one.sha256 for one in self.parts], self._held.tolist()])


def joined(parts: Sequence[Dataset], held_out: Collection[int] = ()) -> Dataset:
    """One data set stays as it is, if its own split will do."""
    if len(parts) == 1 and _is_its_own(parts[0], _held_out(parts[0], held_out)):
        return parts[0]
    return Joined(parts, held_out)


def seen_by(data: Dataset, sensors: Sensors) -> Dataset:
    """With its proprioception on that scale. Frames that were stored as tiles cannot be put on another."""
    if isinstance(data, Tiled):
        return data.seen_by(sensors)
    if Sensors(**data.record["sensors"]) != sensors:
        raise InputError(
            f"{data.name} holds its proprioception on another agent's scale. Give it to "
            "`tempo make --from`, with the agent that played it."
        )
    return data


def same_rate(one: float | None, other: float | None) -> bool:
    """A rate that is not stated may be any."""
    return not (one and other) or math.isclose(one, other, rel_tol=RATE_SLACK)


def _sensors_of(parts: Sequence[Dataset]) -> Sensors:
    """Ranges that hold every part's values, unless a part is stored on a scale of its own."""
    fixed = [one for one in parts if not isinstance(one, Tiled)]
    first, *others = (Sensors(**one.record["sensors"]) for one in fixed[:1] or parts)
    spans = {
        name: widest([span, *(one.proprio[name] for one in others)]) for name, span in first.proprio.items()
    }
    return Sensors(first.cameras, spans)


def widest(spans: Sequence[Sequence[Sequence[float]]]) -> list[list[float]]:
    """The least lows and the greatest highs."""
    lows, highs = np.stack(spans, 1)
    return [lows.min(0).tolist(), highs.max(0).tolist()]


def _is_its_own(data: Dataset, held_out: np.ndarray) -> bool:
    return np.array_equal(np.flatnonzero(held_out), data.indices("eval"))


def _held_out(data: Dataset, marks: Collection[int]) -> np.ndarray:
    own = np.isin(np.arange(len(data)), data.indices("eval"))
    known = np.isin(marks_of(data, range(len(data))), list(marks)) if marks else own
    return known if (known & ~own).any() else own


def _require_alike(data: Dataset, first: Dataset) -> None:
    def kind(one: Dataset) -> dict[str, object]:
        seen = Sensors(**one.record.get("sensors", {"cameras": {}, "proprio": {}}))
        sensors = [*seen.cameras, *(f"{name} of {len(low)}" for name, (low, _) in seen.proprio.items())]
        return {
            "action axes": one.action_dim,
            "actions that are": "choices" if one.record.get("discrete") else "numbers",
            "targets of": one.record.get("targets_of", "nothing"),
            "sensors": ", ".join(sensors) or "one camera",
        }

    differences = [(name, one, kind(first)[name]) for name, one in kind(data).items()]
    if not same_aspect(data.frame_shape, first.frame_shape):
        differences.append(("frames of", data.frame_shape[:2], first.frame_shape[:2]))
    if not same_rate(data.fps, first.fps):
        differences.append(("steps a second", data.fps, first.fps))
    for name, ours, theirs in differences:
        if ours != theirs:
            raise InputError(
                f"{data.name} has {name}: {ours}, and {first.name} has {theirs}. One agent learns from "
                "recordings with the same sensors and actions."
            )


def _shared_record(parts: Sequence[Dataset]) -> dict:
    """What all of them say, and what some say of how an observation is given."""
    first, records = parts[0].record, [one.record for one in parts]
    record = {name: one for name, one in first.items() if all(other.get(name) == one for other in records)}
    for name in ("camera", "fps", "position"):
        record |= next(({name: one[name]} for one in records if name in one), {})
    if all("action_bounds" in one for one in records):
        record["action_bounds"] = widest([one["action_bounds"] for one in records])
    return {**record, "format": "joined", "parts": [one.describe() for one in parts]}
