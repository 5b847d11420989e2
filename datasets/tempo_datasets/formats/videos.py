"""Videos, an episode each. They have no actions, and a step is a frame."""

import logging
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import numpy as np
from tqdm import tqdm

from tempo_datasets.cache import ArrayCache
from tempo_datasets.dataset import Dataset, Read, undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.files import digest, file_digest, files_in
from tempo_datasets.formats.playback import open_video
from tempo_datasets.frames import resize
from tempo_datasets.source import DATA

SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi")
SIDE = 224  # frames are averaged down to this as they are decoded, so that a long video fits in memory
RATE_SLACK = 1.3  # a phone drops frames in poor light
WHOLE = 0.9  # of its stated length


class Videos(Dataset):
    action_dim = 0

    def __init__(self, path: Path) -> None:
        found = files_in(path) if path.is_dir() else [path]
        self.used_paths = self._files = [one for one in found if one.suffix.lower() in SUFFIXES]
        counts, rates, sides = zip(
            *map(_measure, tqdm(self._files, "open", unit="video", disable=None, leave=False)), strict=True
        )
        if max(rates) > RATE_SLACK * min(rates):
            slow, fast = (self._files[rates.index(rate)].name for rate in (min(rates), max(rates)))
            raise InputError(
                f"{slow} has {min(rates):g} frames a second and {fast} has {max(rates):g}, so a step "
                f"would mean two things. Convert the videos in {path} to one rate."
            )
        self.name, self.record, self.widths = str(path), {"format": "videos", "fps": rates[0]}, {}
        side = min(SIDE, *sides)
        self.lengths, self.frame_shape = np.array(counts), (side, side, 3)

    def _reading(self) -> AbstractContextManager[Read]:
        def read(column: str, index: int, rows: slice) -> np.ndarray:
            with undamaged(self._files[index]), _reader(self._files[index]) as video:
                frames = islice(video.iter_data(), rows.start, rows.stop, rows.step)
                return np.stack([resize(np.asarray(frame), self.frame_shape[0]) for frame in frames])

        return nullcontext(read)

    def _digest(self) -> str:
        return digest([file_digest(one) for one in self._files])


def _reader(file: Path) -> Any:
    logging.getLogger("imageio_ffmpeg").setLevel(logging.ERROR)  # it warns of every upright video
    try:
        # Passed through, each frame comes once. Otherwise ffmpeg repeats some where a phone's rate varies.
        return imageio.get_reader(file, "ffmpeg", output_params=["-fps_mode", "passthrough"])
    except ImportError as error:
        raise InputError("To read videos, pip install imageio-ffmpeg.") from error


def _last_second(file: Path) -> float:
    """Of any stream, since the sound may go on after the pictures."""
    with open_video(file) as video:
        return max(
            (float(one.pts * one.time_base) for one in video.demux() if one.pts is not None), default=0
        )


def _measure(file: Path) -> tuple[int, float, int]:
    """Its frames, their rate and their shorter side. Counting decodes the whole, so the answer is kept."""
    kept = ArrayCache("videos", file_digest(file), DATA)
    if 0 not in kept:
        with undamaged(file), _reader(file) as video:
            from imageio_ffmpeg import count_frames_and_secs

            about, (count, seconds) = video.get_meta_data(), count_frames_and_secs(str(file))
            least = WHOLE * about["duration"] - 2 * seconds / count
            if seconds < least and _last_second(file) < least:
                raise ValueError(f"it ends after {seconds:g} of its {about['duration']:g} seconds")
        kept.put(0, np.array([count, about["fps"], min(about["size"])]))
    count, rate, side = kept[0].tolist()
    return int(count), rate, int(side)
