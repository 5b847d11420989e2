"""Opening a data set in any of the formats that people have."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tempo_datasets.dataset import PIXELS, Dataset, undamaged
from tempo_datasets.episodes import Episode
from tempo_datasets.errors import InputError
from tempo_datasets.files import PathLike, files_in
from tempo_datasets.formats import minari_data, published, swm_data, videos, zarr_data
from tempo_datasets.formats.arrays import Arrays, Listed, NumpyFiles
from tempo_datasets.formats.boundaries import BOUNDARY_NAMES
from tempo_datasets.formats.flat_hdf5 import FlatHdf5, is_ours
from tempo_datasets.hdf5 import EpisodeFile

Source = PathLike | Dataset | Sequence[Episode] | Mapping[str, Any]


def open_dataset(source: Source) -> Dataset:
    """From a path, `PATH#COLUMN` to name the frames, a published name, `minari:ID`, arrays or episodes."""
    if isinstance(source, Dataset):
        return source
    if isinstance(source, Mapping):
        return Arrays(source)
    if not isinstance(source, str | os.PathLike):
        return Listed(source)
    text, key = os.fspath(source), None
    if "#" in text and not Path(text).exists():
        text, _, key = text.rpartition("#")
    if text in published.ARCHIVES:
        dataset = open_dataset(published.download(text))
        dataset.record["published"] = text
        return dataset
    path = minari_data.folder_of(text) if text.startswith(minari_data.PREFIX) else Path(text).expanduser()
    if not path.exists():
        raise InputError(
            f"There is no data set at {text}. `tempo collect` records one, and the published ones are "
            f"{', '.join(published.ARCHIVES)}."
        )
    with undamaged(path):
        return _open_folder(path.resolve(), key) if path.is_dir() else _open_file(path.resolve(), key)


def _open_file(path: Path, key: str | None) -> Dataset:
    suffix = path.suffix.lower()
    if suffix == ".zst":
        return open_dataset(f"{published.unpack_kept(path)}{f'#{key}' if key else ''}")
    if suffix == ".npz":
        return NumpyFiles(path, key)
    if suffix in videos.SUFFIXES:
        return videos.Videos(path)
    if suffix == ".npy":
        raise InputError(f"{path} is one column. Give the folder that holds it and the others.")
    return EpisodeFile(path) if is_ours(path) and key in (None, PIXELS) else FlatHdf5(path, key)


def _open_folder(path: Path, key: str | None) -> Dataset:
    if data := minari_data.data_in(path):
        return minari_data.MinariData(data, key)
    if zarr_data.is_zarr(path):
        return zarr_data.ZarrData(path, key)
    if kind := swm_data.format_of(path):
        return swm_data.SwmData(path, kind, key)
    has_videos = any(one.suffix.lower() in videos.SUFFIXES for one in files_in(path))
    columns = {one.stem for one in path.glob("*.npy")}
    if columns and (not has_videos or columns & {PIXELS, key, *BOUNDARY_NAMES}):
        return NumpyFiles(path, key)
    if has_videos:
        return videos.Videos(path)
    raise InputError(
        f"{path} holds no videos, no .npy columns, and no zarr, Lance, LeRobot, Minari or "
        "stable-worldmodel data. "
        "For an HDF5 or .npz file, give the file itself."
    )
