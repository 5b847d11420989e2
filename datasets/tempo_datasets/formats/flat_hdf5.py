"""HDF5 files that others wrote: flat, as the four published data sets are, or nested, as robomimic's are."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tempo_datasets.dataset import undamaged
from tempo_datasets.files import file_digest
from tempo_datasets.formats.boundaries import UNREAD, Columns
from tempo_datasets.formats.flat import FlatDataset
from tempo_datasets.formats.groups import columns_of
from tempo_datasets.formats.pictures import decoded

# The published chunks of 100 frames take 15 MB, and most hold parts of two episodes.
_CHUNK_CACHE_BYTES = 2**25
SUFFIXES = (".h5", ".hdf5", ".hdf")
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")


def is_ours(path: Path) -> bool:
    with undamaged(path), h5py.File(path, "r") as file:
        return "record" in file.attrs or "format_version" in file.attrs


def paths_in(file: h5py.File) -> list[str]:
    paths: list[str] = []
    file.visit_links(paths.append)
    return paths


class FlatHdf5(FlatDataset):
    def __init__(self, path: Path, key: str | None, lone: bool = False) -> None:
        self.path = path
        super().__init__(str(path), "HDF5", key, lone)
        with h5py.File(path, "r") as file:
            self._state_rate(file.attrs)
            with suppress(KeyError, TypeError, ValueError):  # where robomimic keeps it
                self._state_rate(json.loads(file["data"].attrs["env_args"])["env_kwargs"])

    @contextmanager
    def _columns(self) -> Iterator[Columns]:
        with h5py.File(self.path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES) as file:
            # ALOHA hands RGB to OpenCV's encoder, which takes it for BGR.
            swapped = bool(file.attrs.get("compress"))
            found = {path: file.get(path) for path in paths_in(file)}
            arrays = {
                path: UNREAD if getattr(one, "shape", None) is None else one
                for path, one in found.items()
                if not isinstance(one, h5py.Group)
            }
            yield columns_of(
                self.name,
                {path: Encoded(one, swapped) if _holds_images(one) else one for path, one in arrays.items()},
            )

    def _sign_of_late_frames(self, columns: Columns, frames: str, actions: np.ndarray) -> str | None:
        if not {"obs/agentview_rgb", "obs/eye_in_hand_rgb"} & set(columns) or "next_obs" in "".join(columns):
            return super()._sign_of_late_frames(columns, frames, actions)
        # Remakes of LIBERO's files keep its names, and some take the frame first. A simulator's state, which
        # is the time and then the joints, is from before the action in both.
        if {"states", "obs/joint_states"} <= self.widths.keys():
            rows = slice(0, int(self.lengths[0]))
            seen = columns["obs/joint_states"][rows]
            before = columns["states"][rows][:, 1 : 1 + seen.shape[1]]
            if (
                before.shape == seen.shape
                and np.abs(seen - before)[:-1].sum() < np.abs(seen[:-1] - before[1:]).sum()
            ):
                return None
        self.widths.pop("states", None)
        return "as LIBERO stores it"

    def _digest(self) -> str:
        return self._with_camera(file_digest(self.path))


class Encoded:
    """A column with a JPEG or PNG file in each row, which may be padded."""

    def __init__(self, rows: h5py.Dataset, swapped: bool) -> None:
        self._rows, self._order = rows, -1 if swapped else 1
        self.shape, self.dtype = (len(rows), *self[:1].shape[1:]), np.dtype(np.uint8)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.stack([decoded(io.BytesIO(bytes(one))) for one in self._rows[rows]])[..., :: self._order]


def _holds_images(column: Any) -> bool:
    shape = column.shape or (0,)
    in_bytes = (len(shape) == 2 and column.dtype == np.uint8) or (
        len(shape) == 1 and column.dtype.kind in "OS"
    )
    if not (in_bytes and shape[0] and isinstance(first := column[0], bytes | np.ndarray)):
        return False
    return bytes(first[:4]).startswith(_IMAGE_STARTS)
