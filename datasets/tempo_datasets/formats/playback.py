"""A video's frames by their number. PyAV seeks, and decodes AV1, which LeRobot writes by default."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tempo_datasets.cache import made_once
from tempo_datasets.dataset import undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.files import digest
from tempo_datasets.home import cache_folder
from tempo_datasets.source import source_key

NEAR = 8  # frames that are decoded sooner than a seek is made
# FFmpeg's flags for an area average, as `resize` makes, with full colour and exact rounding.
_AREA = 0x20 | 0x2000 | 0x40000


def open_video(path: Path) -> Any:
    try:
        import av
    except ImportError as error:
        raise InputError(f"To read {path}, pip install av.") from error
    return av.open(path)


class Film(NamedTuple):
    """A video's frames in the order that they are shown, as its packets tell with no decoding."""

    path: Path
    stamps: np.ndarray  # in the stream's own units
    seconds: np.ndarray  # from the first frame
    keys: np.ndarray  # the numbers of its keyframes
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, path: Path) -> "Film":
        return _indexed(path, _version(path))


def _version(path: Path) -> tuple[int, int, int]:
    return (status := path.stat()).st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(4096)
def _indexed(path: Path, version: object) -> Film:
    with undamaged(path), open_video(path) as video:
        stream = video.streams.video[0]
        shown = (one for one in video.demux(stream) if one.size and not one.is_discard and not one.is_corrupt)
        stamps, keys = (
            np.array(sorted((one.pts, one.is_keyframe) for one in shown), np.int64).reshape(-1, 2).T
        )
        seconds = (stamps - stamps[:1]) * float(stream.time_base)
        return Film(path, stamps, seconds, np.flatnonzero(keys), (stream.height, stream.width, 3))


class Playhead:
    """One open video at a time, and the place in it that was read last."""

    def __init__(self, side: int | None = None) -> None:
        """With `side`, the decoder scales frames to a square of it."""
        self._scaling = {"width": side, "height": side, "interpolation": _AREA}
        self._path: Path | None = None
        self._frames: Iterator[Any] = iter(())
        self._next = 0

    def frame(self, film: Film, number: int) -> np.ndarray:
        with undamaged(film.path):
            if film.path != self._path:
                self._rewind(film.path)
            # Where frames lean on a later keyframe, as in HEVC, a seek can land past the one asked for.
            keys = film.keys[: film.keys.searchsorted(number, "right")][:-3:-1].tolist()
            ahead = max([0, *keys]) - NEAR <= self._next <= number
            for start in [*[None] * ahead, *keys, 0]:
                if start == 0:
                    self._rewind(film.path)
                elif start:
                    self._video.seek(int(film.stamps[start]), stream=self._video.streams.video[0])
                    self._frames = self._video.decode(video=0)
                found = next((one for one in self._frames if one.pts >= film.stamps[number]), None)
                if found is not None and found.pts == film.stamps[number]:
                    self._next = number + 1
                    return self._converter.reformat(found, format="rgb24", **self._scaling).to_ndarray()
            raise ValueError(f"its frame {number} does not decode")

    def _rewind(self, path: Path) -> None:
        self.close()
        self._video: Any = open_video(path)
        from av.video.reformatter import VideoReformatter

        self._converter: Any = VideoReformatter()  # a frame's own would be set up anew for each
        self._path, self._frames, self._next = path, self._video.decode(video=0), 0

    def close(self) -> None:
        if self._path:
            self._path, self._frames = None, iter(())
            self._video.close()


def kept_frames(playhead: Playhead, film: Film, numbers: np.ndarray, side: int) -> np.ndarray:
    """Those frames, from the cache. The first call decodes them, in order, with a playhead of that side."""
    key = [
        source_key(("tempo_datasets/formats",)),
        str(film.path),
        _version(film.path),
        numbers.tolist(),
        side,
    ]
    with made_once(file := cache_folder("clips") / digest(key)[:32]) as draft:
        if draft:
            with draft.open("wb") as out:
                out.writelines(playhead.frame(film, number).tobytes() for number in numbers.tolist())
    return np.memmap(file, np.uint8, "r", shape=(len(numbers), side, side, 3))
