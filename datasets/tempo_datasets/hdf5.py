"""Episodes in stable-worldmodel's HDF5 layout: flat columns, a row per frame, `ep_len` and `ep_offset`.

A row's `action` joins the `frame_stride` actions that follow its frame. An episode's last one is NaN.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from tempo_datasets.episodes import Episode
from tempo_datasets.errors import InputError, require_version
from tempo_datasets.files import PathLike, atomic, file_digest
from tempo_datasets.splits import split_indices

FORMAT_VERSION = 1
_CHUNK_BYTES = 2**17
_LABELS = ("seed", "scene")


def write_episodes(
    path: PathLike,
    episodes: Iterable[Episode],
    record: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Stream `episodes` into a new file. `record` is any JSON that says where they came from."""
    with atomic(Path(path), overwrite=overwrite) as draft, h5py.File(draft, "w", libver="latest") as file:
        lengths, layout = [], None
        for index, episode in enumerate(episodes):
            columns = _columns(episode, index)
            found = {name: rows.shape[1:] for name, rows in columns.items()}, episode.frame_stride
            layout = layout or found
            if found != layout:
                raise InputError(f"Episode {index} has columns and stride {found}; the first has {layout}.")
            for name, rows in columns.items():
                _append(file, name, rows)
            lengths.append(len(episode.frames))
        if layout is None:
            raise InputError("There are no episodes to write.")
        file["ep_len"] = np.array(lengths, dtype=np.int32)
        file["ep_offset"] = np.cumsum([0, *lengths[:-1]], dtype=np.int64)
        file.attrs.update(
            format_version=FORMAT_VERSION, frame_stride=layout[1], record=json.dumps(dict(record or {}))
        )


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
    for name in _LABELS:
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


class EpisodeFile:
    """Reads episodes on demand. It holds no handle between reads, so it pickles and forks safely."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).resolve()
        if not self.path.is_file():
            raise InputError(f"There is no data set at {path}. `tempo collect` records one.")
        with self._open() as file:
            if "record" not in file.attrs and "format_version" not in file.attrs:
                raise InputError(
                    f"{path} was not written by `tempo collect` or write_episodes, and other HDF5 files "
                    "cannot be read. Give its episodes as a list of tempo_datasets.Episode."
                )
            require_version(path, file.attrs.get("format_version"), FORMAT_VERSION)
            self.lengths: np.ndarray = file["ep_len"][:].astype(np.int64)
            self.frame_stride = int(file.attrs["frame_stride"])
            self.frame_shape: tuple[int, ...] = file["pixels"].shape[1:]
            self.record: dict[str, Any] = json.loads(file.attrs["record"])
            self._offsets = file["ep_offset"][:]

    def __len__(self) -> int:
        return len(self.lengths)

    def indices(self, split: str) -> np.ndarray:
        return split_indices(len(self), split)

    def describe(self) -> dict[str, Any]:
        """The file's record and the hash of its contents, for whatever is made from it."""
        return {**self.record, "episodes": len(self), "sha256": file_digest(self.path)}

    def actions(self, indices: Iterable[int]) -> np.ndarray:
        """All of those episodes' actions, `(N, A)`, without reading a frame."""
        with self._open() as file:
            joined = file["action"][:]
        rows = np.concatenate(
            [joined[self._offsets[index] :][: self.lengths[index] - 1] for index in indices]
        )
        return rows.reshape(-1, joined.shape[1] // self.frame_stride)

    def read(self, indices: Iterable[int]) -> Iterator[Episode]:
        with self._open() as file:
            columns = {name: file[name] for name in file}
            for index in indices:
                rows = slice(self._offsets[index], self._offsets[index] + self.lengths[index])
                joined = columns["action"][rows][:-1]
                yield Episode(
                    frames=columns["pixels"][rows],
                    actions=joined.reshape(-1, joined.shape[1] // self.frame_stride),
                    frame_stride=self.frame_stride,
                    states=columns["state"][rows] if "state" in columns else None,
                    **{name: int(columns[name][rows.start]) for name in _LABELS if name in columns},
                )

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        try:
            with h5py.File(self.path, "r") as file:
                yield file
        except (OSError, KeyError) as error:
            raise InputError(
                f"{self.path} is truncated or is not an episode file ({error}). Copy or collect it again."
            ) from error
