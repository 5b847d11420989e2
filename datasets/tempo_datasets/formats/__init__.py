"""Opening a data set in any of the formats that people have."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tempo_datasets.dataset import PIXELS, Dataset, undamaged
from tempo_datasets.episodes import Episode
from tempo_datasets.errors import InputError
from tempo_datasets.files import PathLike, files_in
from tempo_datasets.formats import lerobot, minari_data, published, swm_data, videos, zarr_data
from tempo_datasets.formats.arrays import Arrays, Listed, NumpyFiles, holds_episodes
from tempo_datasets.formats.boundaries import BOUNDARY_NAMES, role_of
from tempo_datasets.formats.flat_hdf5 import FlatHdf5, is_ours
from tempo_datasets.formats.image_folders import ImageFolders
from tempo_datasets.formats.image_layout import SUFFIXES as IMAGE_SUFFIXES
from tempo_datasets.formats.image_layout import actions_among, images_among
from tempo_datasets.hdf5 import EpisodeFile
from tempo_datasets.views import with_columns

Source = PathLike | Dataset | Sequence[Episode] | Mapping[str, Any]


def open_dataset(source: Source, columns: Sequence[str] = ()) -> Dataset:
    """A data set from a path, a published name, `minari:ID`, a dict of arrays or a list of episodes.

    Args:
        columns: What a model sees: a camera, then any further cameras and proprioceptive columns. With
            `action-NAME` among them, actions are read as offsets from the position in the column NAME.
            A path may end in them, as in `PATH#front,wrist`.
    """
    if isinstance(source, Mapping):
        return with_columns(partial(Arrays, source), columns)
    if columns and not isinstance(source, str | os.PathLike):
        raise InputError("columns= is for a path or a dict of arrays. Leave it out.")
    if isinstance(source, Dataset):
        return source
    if not isinstance(source, str | os.PathLike):
        return Listed(source)
    text = os.fspath(source)
    if "#" in text and not Path(text).exists():
        text, _, named = text.rpartition("#")
        columns = [*named.split(","), *columns]
    return with_columns(partial(_open_named, text), columns)


def _open_named(text: str, key: str | None) -> Dataset:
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
    if suffix in (*IMAGE_SUFFIXES, ".csv", ".parquet"):
        raise InputError(f"{path} is one part of a recording. Give the folder that holds all of it.")
    if suffix == ".npy":
        raise InputError(f"{path} is one column. Give the folder that holds it and the others.")
    return EpisodeFile(path) if is_ours(path) and key in (None, PIXELS) else FlatHdf5(path, key)


def _open_folder(path: Path, key: str | None) -> Dataset:
    if data := minari_data.data_in(path):
        return minari_data.MinariData(data, key)
    if zarr_data.is_zarr(path):
        return zarr_data.ZarrData(path, key)
    if lerobot.is_lerobot(path):
        return lerobot.LeRobotData(path, key)
    if kind := swm_data.format_of(path):
        return swm_data.SwmData(path, kind, key)
    files = files_in(path)
    has_videos = any(one.suffix.lower() in videos.SUFFIXES for one in files)
    # Beside videos, images are likely to be previews, unless they have actions.
    has_images = len(images_among(files)) > 1 and (not has_videos or bool(actions_among(files)))
    columns = {one.stem: one for one in path.glob("[!.]*.npy")}
    whole = any(name in (PIXELS, key) or role_of(name) in BOUNDARY_NAMES for name in columns)
    if columns and (whole or not (has_videos or has_images) or any(map(holds_episodes, columns.values()))):
        return NumpyFiles(path, key)
    if has_images:
        return ImageFolders(path, files, key)
    if has_videos:
        return videos.Videos(path)
    raise InputError(
        f"{path} holds no videos, no series of images, no .npy columns, and no zarr, Lance, LeRobot, "
        "Minari or stable-worldmodel data. For an HDF5 or .npz file, give the file itself."
    )
