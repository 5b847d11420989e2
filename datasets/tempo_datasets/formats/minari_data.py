"""Minari data sets, through Minari's own reader. D4RL's come this way too."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from tempo_datasets.dataset import ACTION, PIXELS, Dataset, Read
from tempo_datasets.errors import InputError
from tempo_datasets.files import folder_digest
from tempo_datasets.formats.groups import unnested
from tempo_datasets.formats.pixels import Pixels, frames_column

PREFIX, METADATA = "minari:", "metadata.json"


def folder_of(name: str) -> Path:
    dataset_id = name.removeprefix(PREFIX)
    folder = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"), dataset_id).expanduser()
    if not data_in(folder):
        raise InputError(
            f"Minari has no {dataset_id} in {folder.parent}. Run `minari download {dataset_id}`."
        )
    return folder


def data_in(folder: Path) -> Path | None:
    records = (one for one in (folder / "data" / METADATA, folder / METADATA) if one.is_file())
    return next((one.parent for one in records if b'"minari_version"' in one.read_bytes()), None)


class MinariData(Dataset):
    def __init__(self, data: Path, key: str | None) -> None:
        self.name, self.record, self._data = str(data.parent), {"format": "Minari"}, data
        if not {"observation_space", "action_space"} <= set(json.loads((data / METADATA).read_bytes())):
            # Minari would then import and build the env that the file names.
            raise InputError(
                f"{data / METADATA} does not list its spaces. Save the data with a newer Minari."
            )
        dataset = self._open()
        if not isinstance(dataset.action_space, Box | Discrete):
            raise InputError(
                f"{self.name} has actions of {dataset.action_space}, and we plan a Box or a Discrete."
            )
        about = dataset.storage.get_episode_metadata(dataset.episode_indices)
        self.lengths = np.array([int(episode["total_steps"]) + 1 for episode in about])
        first = _columns(dataset[0])
        shapes = {
            name: one.shape[1:]
            for name, one in first.items()
            if _is_numbers(one) and len(one) == self.lengths[0]
        }
        self._camera = frames_column(self.name, shapes, key)
        self.sources, self.used_paths = {PIXELS: self._camera}, [data]
        self.unused = tuple(name for name in first if name not in (self._camera, ACTION))
        self.action_dim = prod(dataset.action_space.shape or ())
        self.widths = {name: prod(shape) for name, shape in shapes.items() if len(shape) < 2}
        self.frame_shape = ()
        if self._camera:
            self._pixels = Pixels.like(self.name, first[self._camera])
            self.frame_shape = self._pixels.shape

    def _open(self) -> Any:
        try:
            from minari import MinariDataset

            return MinariDataset(self._data)
        except ImportError as error:
            raise InputError(f'To read {self.name}, pip install "minari[hdf5,arrow]".') from error

    @contextmanager
    def _reading(self) -> Iterator[Read]:
        dataset = self._open()
        episode = lru_cache(1)(lambda index: _columns(dataset[int(index)]))

        def read(column: str, index: int, rows: slice) -> np.ndarray:
            found = episode(index)[self.sources.get(column) or column]
            if len(found) < self.lengths[index] - (column == ACTION):
                raise InputError(
                    f"Episode {index} of {self.name} lists {self.lengths[index] - 1} steps, and has only "
                    f"{len(found)} rows of {column}. Give it its last observation, or remove the episode."
                )
            return self._pixels(found[rows]) if column == PIXELS else found[rows].copy()

        yield read

    def _digest(self) -> str:
        return folder_digest(self._data, self._camera)


def _columns(episode: Any) -> dict[str, Any]:
    seen = _named(episode.observations)
    seen = seen if isinstance(seen, Mapping) else {"observations": seen}
    return dict(unnested({**(episode.infos or {}), **seen, ACTION: episode.actions}))


def _named(part: Any) -> Any:
    """A Tuple space's parts go by their place."""
    part = dict(enumerate(part)) if isinstance(part, tuple) else part
    return {name: _named(one) for name, one in part.items()} if isinstance(part, Mapping) else part


def _is_numbers(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.ndim > 0 and column.dtype.kind in "buif"
