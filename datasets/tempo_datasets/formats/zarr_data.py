"""Zarr stores, such as Diffusion Policy's replay buffers."""

import json
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np

from tempo_datasets.dataset import ACTION, PIXELS
from tempo_datasets.errors import InputError
from tempo_datasets.files import folder_digest
from tempo_datasets.formats.boundaries import Columns
from tempo_datasets.formats.flat import FlatDataset
from tempo_datasets.formats.groups import columns_of
from tempo_datasets.names import in_series, listed

DARK = 0.25  # where so much of a frame is blank, a part of all frames may be


def is_zarr(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (".zgroup", "zarr.json"))


class ZarrData(FlatDataset):
    def __init__(self, path: Path, key: str | None, lone: bool = False) -> None:
        self._path = path
        try:
            import zarr
        except ImportError as error:
            raise InputError(f'To read {path}, pip install ".[data]" in a clone.') from error
        for record in path.rglob(".zarray"):
            _require_codecs(record)
        super().__init__(str(path), "zarr", key, lone)
        self._state_rate(zarr.open_group(path, mode="r").attrs)
        arrays = self._arrays()
        self.used_paths = [*path.rglob("zarr.json"), *(path / one for one in arrays)]
        axes = 1 + any(one.ndim == 5 for one in arrays.values())
        if sparse := [name for name, one in arrays.items() if self._lacks_chunks(name, one, axes)]:
            self.note(
                f"Some chunks of {listed(in_series(sparse))} are missing, and are read as the fill value. "
                "Zarr leaves out a chunk that holds nothing else, but so does a broken copy.",
                warn=True,
            )

    def _arrays(self) -> dict[str, Any]:
        import zarr

        members = zarr.open_group(self._path, mode="r").members(max_depth=None)
        return dict(sorted((path, one) for path, one in members if isinstance(one, zarr.Array)))

    def _columns(self) -> AbstractContextManager[Columns]:
        return nullcontext(columns_of(self.name, self._arrays()))

    def _lacks_chunks(self, name: str, array: Any, axes: int) -> bool:
        """Missing frames or actions are refused, unless blank ones are usual. `axes` count its rows."""
        sides = array.shards or array.chunks
        missing = np.zeros([ceil(whole / side) for whole, side in zip(array.shape, sides, strict=True)], bool)
        for place in np.ndindex(missing.shape):
            missing[place] = not (self._path / name / array.metadata.encode_chunk_key(place)).is_file()
        roles = [one for one in (PIXELS, ACTION) if f"/{name}".endswith(f"/{self.sources[one]}")]
        if not (missing.any() and roles):
            return bool(missing.any())
        rows = np.ix_(*(np.arange(array.shape[one]) // sides[one] for one in range(axes)))
        parts = missing.reshape(*missing.shape[:axes], -1)[rows].reshape(-1, prod(missing.shape[axes:]))
        firsts = False
        if name in self.sources.values():  # spare rows and padding are never read
            spans = zip(self._starts, self.lengths, strict=True)
            used = np.concatenate([np.arange(start, start + length) for start, length in spans])
            if roles == [PIXELS]:  # a camera's first frame is often black
                firsts, parts[self._starts] = parts[self._starts].any(), False
            parts = parts[used[used < len(parts)]]
        if not (lost := parts.all(1)).any() and (roles == [ACTION] or not parts.any()):
            return bool(parts.any() or firsts)
        if roles == [ACTION]:
            actions = self.actions(range(len(self)))
            usual = (actions == array.fill_value).all(1).sum() > lost.sum()
        else:
            whole = np.flatnonzero(~missing.reshape(len(missing), -1).any(1))
            usual = not lost.any() and (
                not len(whole) or np.mean(array[whole[0] * sides[0]] == array.fill_value) > DARK
            )
        if not usual:
            chunk = array.metadata.encode_chunk_key(tuple(np.argwhere(missing)[0].tolist()))
            raise InputError(
                f"{self.name} lacks chunks of {name}, such as {chunk}. Copy them there. If they hold nothing "
                f"but {array.fill_value}, write the array with write_empty_chunks=True."
            )
        return True

    def _digest(self) -> str:
        return self._with_camera(folder_digest(self._path))


def _require_codecs(record: Path) -> None:
    from numcodecs.registry import get_codec

    described = json.loads(record.read_bytes())
    for codec in filter(None, [described.get("compressor"), *(described.get("filters") or [])]):
        if codec["id"] == "pickle":
            raise InputError(f"{record.parent} is a pickle, which is never opened. Remove that column.")
        if images := codec["id"].startswith("imagecodecs"):
            with suppress(ImportError):
                import_module("imagecodecs.numcodecs").register_codecs(verbose=False)
        try:
            get_codec(codec)
        except ValueError as error:
            package = "imagecodecs" if images else "the package that has it"
            raise InputError(
                f"{record.parent} needs the codec {codec['id']}: pip install {package}."
            ) from error
