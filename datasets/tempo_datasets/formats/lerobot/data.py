"""A LeRobot folder as flat columns. Vectors are held in memory, and frames are decoded on demand."""

import copy
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from tempo_datasets.dataset import ACTION, Dataset, undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.files import folder_digest
from tempo_datasets.formats.boundaries import ACTION_NAMES, Columns, labelled
from tempo_datasets.formats.flat import FlatDataset
from tempo_datasets.formats.lerobot.layout import Layout, require_files
from tempo_datasets.formats.lerobot.pairing import Steps, paired
from tempo_datasets.formats.lerobot.rows import COUNT, EPISODE, TIME, joined, read_rows
from tempo_datasets.formats.lerobot.tables import CellReader
from tempo_datasets.formats.pictures import Cell, Cells, bits_in, decoded_at, note_on_bits
from tempo_datasets.formats.playback import Film, Playhead, kept_frames
from tempo_datasets.home import cache_folder
from tempo_datasets.names import full_name, listed

BOOKKEEPING = (EPISODE, TIME, COUNT, "index", "task_index")
RATE_SLACK = 0.03
STATE, STATE_ALIAS = "observation.state", "proprio"  # the name that a task's states are looked for under


class LeRobotData(FlatDataset):
    """A recording of LeRobot's. Its frames are the first camera's, unless `key` names another.

    It has the episodes that this camera, and every camera among `beside`, has a frame for each row of.
    """

    def __init__(self, folder: Path, key: str | None, beside: Sequence[str] = ()) -> None:
        self._layout = layout = Layout.of(folder)
        cameras = [name for name, one in layout.features.items() if one["dtype"] in ("image", "video")]
        numbers = {
            name: len(one["shape"])
            for name, one in layout.features.items()
            if one["dtype"].startswith(("float", "int", "uint", "bool"))
        }
        self._listed = read_rows(layout, [name for name in numbers if numbers[name] < 2])
        self._pairs: dict[str, dict[int, np.ndarray | str]] = {}
        self._camera = (
            (full_name(key, cameras) or key) if key else min(cameras, key=self._unfitness, default=None)
        )
        wanted = dict.fromkeys(full_name(one or "", cameras) for one in (self._camera, *beside))
        lost = {
            number: f"for {camera}, {pair}"
            for camera in wanted
            if camera and self._is_filmed(camera)
            for number, pair in self._paired(camera).items()
            if isinstance(pair, str)
        }
        self._episodes = [one for one in self._listed if one.entry.number not in lost]
        if not self._episodes:
            raise InputError(
                f"No episode of {folder} has a frame for each row. In episode {min(lost)}, "
                f"{lost[min(lost)]}. Copy its videos and meta/ from one recording."
            )
        self._lengths = np.array([len(one.rows) for one in self._episodes])
        self._vectors = joined(self._episodes)
        self._first_rows: dict[str, np.ndarray] = {}
        self._bits: dict[str, int | None] = {}
        for name in (*cameras, *(name for name in numbers if numbers[name] > 1)):
            with suppress(
                *[InputError] * (name not in wanted)
            ):  # a column that is not asked for may be broken
                self._first_rows[name] = self._first_row(name)

        parts = [name for name in numbers if name.partition(".")[0] in ACTION_NAMES and numbers[name] < 2]
        joins = bool(parts) and not labelled(numbers, ACTION_NAMES)
        if lacking := [one for one in parts if one not in self._vectors and (joins or one in ACTION_NAMES)]:
            raise InputError(
                f"Some rows of {folder} lack {lacking[0]}, or differ in its width. Fill them in."
            )
        if joins:
            self._vectors[ACTION] = np.hstack([self._vectors[name] for name in parts])
        if STATE in self._vectors:
            self._vectors.setdefault(STATE_ALIAS, self._vectors[STATE])
        super().__init__(str(folder), "lerobot", self._camera)
        self.record["fps"] = layout.fps
        if joins:
            self.sources = {**self.sources, ACTION: (label := " + ".join(parts))}
            self._vectors[label] = self._vectors[ACTION]
        hidden = (*BOOKKEEPING, *parts * joins, *self.sources.values())
        self.unused = tuple(
            one
            for one in (*sorted(layout.features, key=lambda one: one not in cameras), *layout.depth_maps)
            if one not in hidden
        )
        videos = [clip.file for one in layout.entries for clip in one.clips.values()]
        self.used_paths = [folder / "meta", *(one.table for one in self._listed), *videos]
        self._note_what_differs(lost)

    def _note_what_differs(self, lost: dict[int, str]) -> None:
        by_reason = defaultdict(list)
        for number, reason in sorted(lost.items()):
            by_reason[reason].append(number)
        for reason, numbers in by_reason.items():
            self.note(f"Left out episode{'s' * (len(numbers) > 1)} {listed(numbers)}: {reason}.", warn=True)
        if (bits := self._bits.get(str(self._camera))) and bits < 16:
            self.note(note_on_bits(str(self._camera), bits), warn=True)
        waits = np.concatenate([np.diff(one.vectors[TIME].ravel()) for one in self._episodes])
        if len(waits) and (wait := np.median(waits)) > 0 and abs(wait * self._layout.fps - 1) > RATE_SLACK:
            self.note(f"By its timestamps it has {1 / wait:.3g} steps a second, not {self._layout.fps:g}.")

    def _is_filmed(self, name: str) -> bool:
        return self._layout.features[name]["dtype"] == "video"

    def _videos(self, camera: str) -> list[Path]:
        return [one.clips[camera].file for one in self._layout.entries if camera in one.clips]

    def _unfitness(self, camera: str) -> tuple[bool, bool]:
        return self._is_filmed(camera) and not any(
            map(Path.is_file, self._videos(camera))
        ), "depth" in camera.lower()

    def _paired(self, camera: str) -> dict[int, np.ndarray | str]:
        """By episode, its rows' frames in its video, or why it has none."""
        if camera not in self._pairs:
            videos, sharing = self._videos(camera), defaultdict(list)
            require_files(self._layout.folder, list(filter(Path.is_file, videos)) or videos)
            for one in self._listed:
                if (clip := one.entry.clips.get(camera)) and clip.file.is_file():
                    steps = Steps(clip, one.vectors[TIME].ravel(), one.vectors[COUNT].ravel())
                    sharing[clip.file].append((one.entry.number, steps))
            found: dict[int, np.ndarray | str] = {
                one.entry.number: "the video is missing" for one in self._listed
            }
            for file, episodes in sharing.items():
                numbers, each = zip(*episodes, strict=True)
                found.update(zip(numbers, paired(Film.of(file), each, self._layout.fps), strict=True))
            self._pairs[camera] = found
        return self._pairs[camera]

    def _first_row(self, name: str) -> np.ndarray:
        if self._is_filmed(name):
            videos = self._videos(name)
            if not (first := next(filter(Path.is_file, videos), None)):
                raise InputError(f"{self._layout.folder} has no video of {name}.")
            return np.zeros(Film.of(first).shape, np.uint8)
        read = CellReader()
        if self._layout.features[name]["dtype"] == "image":
            episodes = range(0, len(self._episodes), -(-len(self._episodes) // 8))
            self._bits[name] = bits_in(self._image(read, name, one, 0) for one in episodes)
        return self._stored(read, name, 0, 0)

    def scaled(self, side: int) -> Dataset:
        if not (self._camera and self._is_filmed(self._camera)) or min(self.frame_shape[:2]) <= side:
            return self
        data = copy.copy(self)
        data.scaled_to = side
        data._first_rows = {**self._first_rows, self._camera: np.zeros((side, side, 3), np.uint8)}
        return data

    @contextmanager
    def _columns(self) -> Iterator[Columns]:
        """The readers of large columns keep their place, so each reading has its own."""
        with ExitStack() as stack:
            large = {
                name: Cells(
                    f"{self._layout.folder}#{name}",
                    self._lengths,
                    first,
                    self._player(name, stack)
                    if self._is_filmed(name)
                    else partial(self._stored, CellReader(), name),
                )
                for name, first in self._first_rows.items()
            }
            yield {**large, **self._vectors, "ep_len": self._lengths}

    def _player(self, camera: str, stack: ExitStack) -> Cell:
        side = self.scaled_to if camera == self._camera else None
        playhead = stack.enter_context(closing(Playhead(side)))
        # Where the cache has no room to spare, frames are decoded for each read.
        keeps = side and 2 * self._lengths.sum() * 3 * side**2 < shutil.disk_usage(cache_folder("clips")).free

        @lru_cache(1)
        def clip(episode: int) -> tuple[Film, np.ndarray, np.ndarray | None]:
            entry = self._episodes[episode].entry
            if isinstance(numbers := self._paired(camera)[entry.number], str):
                raise InputError(
                    f"Episode {entry.number} of {self._layout.folder} has no frames of {camera}: "
                    f"{numbers}. Name that camera after PATH#, and such episodes are left out."
                )
            film = Film.of(entry.clips[camera].file)
            return film, numbers, kept_frames(playhead, film, numbers, side) if side and keeps else None

        def frame(episode: int, row: int) -> np.ndarray:
            film, numbers, kept = clip(episode)
            return playhead.frame(film, int(numbers[row])) if kept is None else kept[row]

        return frame

    def _stored(self, read: CellReader, name: str, episode: int, row: int) -> np.ndarray:
        _, table, rows, _ = self._episodes[episode]
        if (kind := self._layout.features[name]["dtype"]) != "image":
            return np.array(read(table, name, int(rows[row])), kind)
        with undamaged(table):
            return decoded_at(self._image(read, name, episode, row), self._bits[name])

    def _image(self, read: CellReader, name: str, episode: int, row: int) -> bytes:
        _, table, rows, _ = self._episodes[episode]
        if (value := read(table, name, int(rows[row])))["bytes"]:
            return value["bytes"]
        if not (file := self._layout.folder / value["path"]).is_file():
            raise InputError(f"{self._layout.folder} is incomplete: it lacks {value['path']}. Copy it there.")
        return file.read_bytes()

    def _digest(self) -> str:
        kept = [[one.entry.number for one in self._episodes]] * (len(self._episodes) < len(self._listed))
        return folder_digest(self._layout.folder, self._camera, *kept)
