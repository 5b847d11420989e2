"""Which format a file or a folder is in, and which of a folder's files are passed over."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py

from tempo_datasets.dataset import PIXELS, Dataset, undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.files import files_in, is_pointer
from tempo_datasets.formats import archives, flat_hdf5, minari_data, published, swm_data, videos, zarr_data
from tempo_datasets.formats.action_files import IMAGE_SUFFIXES, NAMED
from tempo_datasets.formats.arrays import NumpyFiles, holds_episodes
from tempo_datasets.formats.boundaries import ACTION_NAMES, BOUNDARY_NAMES, role_of
from tempo_datasets.formats.chained import Chained
from tempo_datasets.formats.groups import EPISODE_GROUP
from tempo_datasets.formats.image_folders import ImageFolders
from tempo_datasets.formats.image_layout import actions_among, images_among
from tempo_datasets.formats.lerobot.data import LeRobotData
from tempo_datasets.formats.lerobot.layout import is_lerobot
from tempo_datasets.hdf5 import EpisodeFile
from tempo_datasets.names import in_series, listed, natural

_PICKLES = (".pkl", ".pickle", ".pt", ".pth")
_FRAMES = re.compile("pixels|images?|img|rgb|frames|obs|observations?", re.IGNORECASE)


@dataclass(frozen=True)
class Wanted:
    """What a path is opened for."""

    camera: str | None
    beside: Sequence[str]  # the columns that are seen with it
    axes: Sequence[str]  # the action's columns in a CSV

    def at(self, path: Path) -> Dataset:
        data = self._folder(path) if path.is_dir() else self._file(path)
        if self.axes and not isinstance(data, ImageFolders):
            raise InputError(
                f"{NAMED} names the columns of a CSV, and {path} has its own actions. Leave it out."
            )
        return data

    def _file(self, path: Path, lone: bool = False) -> Dataset:
        suffix, lone = path.suffix.lower(), lone or _is_named_as_episode(path)
        if is_pointer(path):
            raise InputError(f"{path} is a Git LFS pointer. Run `git lfs pull` there.")
        if path.name.lower().endswith(archives.SUFFIXES):
            data = self._folder(archives.unpacked(path))
            data.name = str(path)
            return data
        if suffix == ".zst" and Path(path.stem).suffix.lower() in ("", *flat_hdf5.SUFFIXES):
            return self._file(published.unpack_kept(path))
        if suffix == ".npz":
            return NumpyFiles(path, self.camera, lone)
        if suffix in videos.SUFFIXES:
            return videos.Videos(path)
        with undamaged(path), path.open("rb") as file:
            hdf5 = h5py.is_hdf5(path) or (suffix in flat_hdf5.SUFFIXES and len(file.read(8)) < 8)
        if not hdf5:
            raise InputError(f"{path} {_why_not(suffix)}")
        if flat_hdf5.is_ours(path) and self.camera in (None, PIXELS):
            return EpisodeFile(path)
        return flat_hdf5.FlatHdf5(path, self.camera, lone)

    def _folder(self, path: Path) -> Dataset:
        files = [one for one in files_in(path) if "__MACOSX" not in one.relative_to(path).parts]
        data = self._store(path) or self._loose(path, files)
        used = set(data.used_paths)
        if passed := [one for one in files if one not in used and used.isdisjoint(one.parents)]:
            data.note(
                f"Passed over: {'; '.join(in_series(one.relative_to(path).as_posix() for one in passed))}."
            )
        return data

    def _store(self, path: Path, lone: bool = False) -> Dataset | None:
        """A folder in a library's own layout."""
        if data := minari_data.data_in(path):
            return minari_data.MinariData(data, self.camera)
        if zarr_data.is_zarr(path):
            return zarr_data.ZarrData(path, self.camera, lone or _is_named_as_episode(path))
        if is_lerobot(path):
            return LeRobotData(path, self.camera, self.beside)
        return swm_data.SwmData(path, kind, self.camera) if (kind := swm_data.format_of(path)) else None

    def _loose(self, path: Path, files: list[Path]) -> Dataset:
        """What has actions comes first, since images and videos beside it are likely to be previews."""
        has_videos = any(one.suffix.lower() in videos.SUFFIXES for one in files)
        stores = _stores_in(path)
        outside = [one for one in files if set(stores).isdisjoint(one.parents)]
        has_images, has_actions = len(images_among(outside)) > 1, bool(actions_among(outside))
        columns = [one for one in outside if one.suffix == ".npy"]
        top = [one for one in columns if one.parent == path]
        if any(
            one.stem in (PIXELS, self.camera) or role_of(one.stem) in BOUNDARY_NAMES or holds_episodes(one)
            for one in top
        ):
            return NumpyFiles(path, self.camera)
        if has_images and has_actions:
            return ImageFolders(path, outside, self.camera, self.axes)
        containers = [one for one in outside if one.suffix.lower() in (".npz", *flat_hdf5.SUFFIXES)]
        if parts := [*stores, *filter(_holds_recording, containers)]:
            return self._joined(path, sorted(parts, key=lambda one: list(map(natural, one.parts))))
        if has_videos:
            return videos.Videos(path)
        if has_images:
            return ImageFolders(path, outside, self.camera)
        if columns:
            return NumpyFiles(path, self.camera)
        raise InputError(
            f"{path} holds no recording in a format that docs/data.md lists. It has: "
            f"{listed(in_series(one.relative_to(path).as_posix() for one in files)) or 'no files'}. "
            "Give an archive's own path, and convert other formats to HDF5 or LeRobot's."
        )

    def _joined(self, path: Path, parts: list[Path]) -> Dataset:
        def opened(part: Path) -> Dataset:
            lone = len(parts) > 1 and bool(re.search(r"\d", str(part.relative_to(path).with_suffix(""))))
            data = (self._store(part, lone) if part.is_dir() else None) or self._file(part, lone)
            if len(parts) > 1 and data.record.get("format") not in ("HDF5", "NumPy", "zarr"):
                raise InputError(
                    f"{path} holds several recordings: {listed(one.relative_to(path) for one in parts)}. "
                    "Give one of them."
                )
            return data

        each = list(map(opened, parts))
        data = Chained(str(path), each) if len(each) > 1 else each[0]
        data.used_paths = [
            *(one for one in parts if one.is_file()),
            *(one for some in each for one in some.used_paths),
        ]
        return data


def _stores_in(folder: Path) -> list[Path]:
    """The outermost folders under it that are in a library's own layout."""
    found = []
    for one in sorted(folder.glob("[!.]*/")):
        if one.is_dir() and one.name != "__MACOSX":
            if (
                minari_data.data_in(one)
                or zarr_data.is_zarr(one)
                or is_lerobot(one)
                or swm_data.format_of(one)
            ):
                found.append(one)
            elif not one.is_symlink():
                found += _stores_in(one)
    return found


def _holds_recording(file: Path) -> bool:
    """And not, say, a camera's calibration."""
    if is_pointer(file):
        return True
    with undamaged(file):
        if file.suffix.lower() == ".npz":
            with zipfile.ZipFile(file) as archive:
                names = [one.removesuffix(".npy") for one in archive.namelist()]
        else:
            with h5py.File(file, "r") as opened:
                names = flat_hdf5.paths_in(opened)
    return any(role_of(one) in ACTION_NAMES or _FRAMES.fullmatch(role_of(one)) for one in names)


def _is_named_as_episode(path: Path) -> bool:
    return bool(EPISODE_GROUP.fullmatch(f"{path.stem}/column"))


def _why_not(suffix: str) -> str:
    if suffix in (*IMAGE_SUFFIXES, ".csv", ".parquet", ".npy", ".json", ".jsonl"):
        return "is one part of a recording. Give the folder that holds all of it."
    if suffix in _PICKLES:
        return "is a pickle, which is never opened. Save its arrays with np.savez."
    if suffix in (".zst", ".gz", ".bz2", ".xz", ".7z", ".rar"):
        return "is packed in a way that we do not read. Unpack it first."
    return "is in none of the formats that docs/data.md lists. Convert it to HDF5 or to LeRobot's."
