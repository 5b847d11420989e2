"""Folders of numbered images, an episode each, with their actions in a file beside them."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from tempo_datasets.dataset import ACTION, undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.files import digest, file_digest
from tempo_datasets.formats.action_files import read_actions
from tempo_datasets.formats.boundaries import Columns
from tempo_datasets.formats.flat import FlatDataset
from tempo_datasets.formats.image_layout import Take, takes_in
from tempo_datasets.formats.pictures import Cells, decoded


class ImageFolders(FlatDataset):
    """A recording as image files, which are decoded on demand."""

    def __init__(self, root: Path, files: list[Path], key: str | None) -> None:
        self._takes = takes = takes_in(root, files, key)
        cameras = _cameras_of(takes)
        lengths = np.array([len(take.cameras[cameras[0]]) for take in takes])
        self._flat: dict[str, Cells | np.ndarray] = {"ep_len": lengths}
        for camera in cameras:
            images = [take.cameras[camera] for take in takes]
            self._flat[camera] = Cells(str(root), lengths, _first(images), partial(_frame, images))
        if takes[0].actions:
            self._flat[ACTION] = _actions(takes, lengths)
        super().__init__(str(root), "images", key)

    def _columns(self) -> AbstractContextManager[Columns]:
        return nullcontext(self._flat)

    def _digest(self) -> str:
        def contents(take: Take) -> list[object]:
            frames = {camera: list(map(file_digest, images)) for camera, images in take.cameras.items()}
            return [frames, take.actions and file_digest(take.actions)]

        return self._with_camera(digest(list(map(contents, self._takes))))


def _cameras_of(takes: list[Take]) -> list[str]:
    for take in takes:
        counts = {camera: len(images) for camera, images in take.cameras.items()}
        if counts.keys() != takes[0].cameras.keys():
            raise InputError(
                f"{take.folder} has the cameras {', '.join(counts)}, and {takes[0].folder} has "
                f"{', '.join(takes[0].cameras)}. Give all episodes the same, and move other images away."
            )
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{count} of {camera}" for camera, count in counts.items())
            raise InputError(
                f"{take.folder} has unlike numbers of images: {found}. Cameras need one each for every step. "
                "If they are episodes, give each a folder with its own actions."
            )
    return list(takes[0].cameras)


def _frame(images: list[list[Path]], episode: int, row: int) -> np.ndarray:
    with undamaged(images[episode][row]):
        return decoded(images[episode][row])


def _first(images: list[list[Path]]) -> np.ndarray:
    """The first frame, once every episode is known to begin with one of its size."""
    first = _frame(images, 0, 0)
    for episode in range(1, len(images)):
        if (shape := _frame(images, episode, 0).shape) != first.shape:
            raise InputError(
                f"{images[episode][0]} is {shape[0]} x {shape[1]} px, and {images[0][0]} is "
                f"{first.shape[0]} x {first.shape[1]}. Give all frames one size."
            )
    return first


def _actions(takes: list[Take], lengths: np.ndarray) -> np.ndarray:
    """A row for each frame. Where the last frame has no action, NaN stands for it."""
    files = [take.actions for take in takes if take.actions]
    each, names = zip(*map(read_actions, files), strict=True)
    if len(named := {", ".join(some): file for some, file in zip(names, files, strict=True) if some}) > 1:
        (ours, first), (theirs, second), *_ = named.items()
        raise InputError(f"{first} has the columns {ours}, and {second} has {theirs}. Make them the same.")
    fewer = lengths[0] - len(each[0])
    for file, actions, frames in zip(files, each, lengths, strict=True):
        if fewer not in (0, 1) or frames - len(actions) != fewer:
            raise InputError(
                f"{file} has {len(actions):,} actions for {frames:,} frames. Every episode needs a file of "
                "its own, with an action for each frame, or else every episode one fewer."
            )
        if actions.shape[1] != each[0].shape[1]:
            raise InputError(
                f"An action has {actions.shape[1]} axes in {file}, and {each[0].shape[1]} in {files[0]}. "
                "Give all episodes the same columns."
            )
    return np.concatenate([np.pad(one, [(0, fewer), (0, 0)], constant_values=np.nan) for one in each])
