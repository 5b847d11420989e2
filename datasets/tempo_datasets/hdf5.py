"""Episodes in stable-worldmodel's HDF5 layout: flat columns, a row per frame, `ep_len` and `ep_offset`.

A row's `action` joins the `frame_stride` actions that follow its frame. An episode's last one is NaN.
A task that stores its scenes has them as attributes of `ep_len`, since any other key is read as a column.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from tempo_datasets.dataset import ACTION, LABELS, PIXELS, STATE, Dataset, Read, undamaged
from tempo_datasets.episodes import Episode
from tempo_datasets.errors import InputError, require_version
from tempo_datasets.files import PathLike, atomic, file_digest

FORMAT_VERSION = 1
_SCENERY = "scenery_{}"
_CHUNK_BYTES = 2**17


def write_episodes(
    path: PathLike,
    episodes: Iterable[Episode],
    record: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Stream `episodes` into a new file. `record` is any JSON that says where they came from."""
    with atomic(Path(path), overwrite=overwrite) as draft, _creating(draft) as file:
        lengths, sceneries, layout = [], {}, None
        for index, episode in enumerate(episodes):
            columns = _columns(episode, index)
            found = {name: rows.shape[1:] for name, rows in columns.items()}, episode.frame_stride
            layout = layout or found
            if found != layout:
                raise InputError(f"Episode {index} has columns and stride {found}; the first has {layout}.")
            for name, rows in columns.items():
                _append(file, name, rows)
            if episode.scenery is not None:
                sceneries[_SCENERY.format(index)] = episode.scenery
            lengths.append(len(episode.frames))
        if layout is None:
            raise InputError("There are no episodes to write.")
        file["ep_len"] = np.array(lengths, dtype=np.int32)
        file["ep_len"].attrs.update(sceneries)
        file["ep_offset"] = np.cumsum([0, *lengths[:-1]], dtype=np.int64)
        file.attrs.update(
            format_version=FORMAT_VERSION, frame_stride=layout[1], record=json.dumps(dict(record or {}))
        )


@contextmanager
def _creating(path: Path) -> Iterator[h5py.File]:
    """A new file, whose failed writes raise a plain OSError."""
    try:
        # Cached chunks would be written as a column is released, where a failure crashes HDF5.
        with h5py.File(path, "w", libver="latest", rdcc_nbytes=0) as file:
            yield file
    except (OSError, RuntimeError) as error:
        if found := re.search(r"errno = (\d+)", f"{error} {error.__context__}"):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise


def _columns(episode: Episode, index: int) -> dict[str, np.ndarray]:
    rows, width = len(episode.frames), episode.frame_stride * episode.actions.shape[1]
    padding = np.full((1, width), np.nan, dtype=np.float32)
    columns = {
        "pixels": episode.frames,
        "action": np.concatenate([episode.actions.reshape(rows - 1, width), padding]),
        "ep_idx": np.full(rows, index, dtype=np.int32),
        "step_idx": np.arange(rows, dtype=np.int32) * episode.frame_stride,
    }
    if episode.states is not None:
        columns["state"] = episode.states
    for name in LABELS:
        if (label := getattr(episode, name)) is not None:
            columns[name] = np.full(rows, label, dtype=np.int64)
    return columns


def _append(file: h5py.File, name: str, rows: np.ndarray) -> None:
    shape = rows.shape[1:]
    if name not in file:
        chunks = (max(1, min(1024, _CHUNK_BYTES // rows[0].nbytes)), *shape)
        compression: Any = hdf5plugin.Blosc() if name == "pixels" else {}
        file.create_dataset(
            name, (0, *shape), rows.dtype, maxshape=(None, *shape), chunks=chunks, **compression
        )
    column = file[name]
    column.resize(len(column) + len(rows), axis=0)
    column[-len(rows) :] = rows


class EpisodeFile(Dataset):
    """A file of `write_episodes`. It holds no handle between reads, so it pickles and forks safely."""

    restores_exactly = True

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).resolve()
        self.name = str(self.path)
        if not self.path.is_file():
            raise InputError(f"There is no data set at {path}. `tempo collect` records one.")
        with undamaged(self.name), h5py.File(self.path, "r") as file:
            if "record" not in file.attrs and "format_version" not in file.attrs:
                raise InputError(
                    f"{path} was not written by `tempo collect` or write_episodes. Open it with open_dataset."
                )
            require_version(path, file.attrs.get("format_version"), FORMAT_VERSION)
            self.lengths = file["ep_len"][:].astype(np.int64)
            self.frame_stride = int(file.attrs["frame_stride"])
            self.frame_shape = file[PIXELS].shape[1:]
            self.action_dim = file[ACTION].shape[1] // self.frame_stride
            self.widths = {name: file[name][0].size for name in (STATE, *LABELS) if name in file}
            self.record = json.loads(file.attrs["record"])
            self._offsets = file["ep_offset"][:]
            self._stores_scenes = len(file["ep_len"].attrs) > 0

    def scenery(self, index: int) -> str | None:
        if not self._stores_scenes:
            return None
        with undamaged(self.name), h5py.File(self.path, "r") as file:
            return file["ep_len"].attrs.get(_SCENERY.format(index))

    def _digest(self) -> str:
        return file_digest(self.path)

    @contextmanager
    def _reading(self) -> Iterator[Read]:
        with h5py.File(self.path, "r") as file:
            columns = {name: file[name] for name in (PIXELS, ACTION, *self.widths)}

            def read(column: str, index: int, rows: slice) -> np.ndarray:
                start = self._offsets[index]
                return columns[column][start + rows.start : start + rows.stop : rows.step]

            yield read
