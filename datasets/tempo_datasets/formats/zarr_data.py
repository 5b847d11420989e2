"""Zarr stores, such as Diffusion Policy's replay buffers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tempo_datasets.errors import InputError
from tempo_datasets.files import folder_digest
from tempo_datasets.formats.boundaries import Columns
from tempo_datasets.formats.flat import FlatDataset
from tempo_datasets.formats.groups import columns_of


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (".zgroup", "zarr.json"))


class ZarrData(FlatDataset):
    def __init__(self, path: Path, key: str | None) -> None:
        self._path = path
        for record in path.rglob(".zarray"):
            described = json.loads(record.read_bytes())
            codecs = [described.get("compressor"), *(described.get("filters") or [])]
            if any(codec and codec.get("id") == "pickle" for codec in codecs):
                raise InputError(f"{record.parent} is a pickle, which is never opened. Remove that column.")
        super().__init__(str(path), "zarr", key)

    @contextmanager
    def _columns(self) -> Iterator[Columns]:
        try:
            import zarr
        except ImportError as error:
            raise InputError(f'To read {self.name}, pip install ".[data]" in a clone.') from error
        members = zarr.open_group(self._path, mode="r").members(max_depth=None)
        arrays = {path: one for path, one in members if isinstance(one, zarr.Array)}
        yield columns_of(self.name, dict(sorted(arrays.items())))

    def _digest(self) -> str:
        return self._with_camera(folder_digest(self._path))
