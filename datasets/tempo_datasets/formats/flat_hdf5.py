"""HDF5 files that others wrote: flat, as the four published data sets are, or nested, as robomimic's are."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from tempo_datasets.files import file_digest
from tempo_datasets.formats.boundaries import Columns
from tempo_datasets.formats.flat import FlatDataset
from tempo_datasets.formats.groups import columns_of

# The published chunks of 100 frames take 15 MB, and most hold parts of two episodes.
_CHUNK_CACHE_BYTES = 2**25


def is_ours(path: Path) -> bool:
    with h5py.File(path, "r") as file:
        return "record" in file.attrs or "format_version" in file.attrs


class FlatHdf5(FlatDataset):
    def __init__(self, path: Path, key: str | None) -> None:
        self.path = path
        super().__init__(str(path), "HDF5", key)

    @contextmanager
    def _columns(self) -> Iterator[Columns]:
        with h5py.File(self.path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES) as file:
            paths: list[str] = []
            file.visit(paths.append)
            found = {path: file[path] for path in [*file, *paths]}  # a visit leaves out links
            yield columns_of(
                self.name, {path: one for path, one in found.items() if isinstance(one, h5py.Dataset)}
            )

    def _digest(self) -> str:
        return self._with_camera(file_digest(self.path))
