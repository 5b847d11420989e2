"""Folders of numbered images, an episode each, with their actions in a file beside them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tempo_datasets.dataset import ACTION, PIXELS, undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.files import digest, file_digest
from tempo_datasets.formats.action_files import read_actions
from tempo_datasets.formats.boundaries import UNREAD
from tempo_datasets.formats.flat import FlatDataset
from tempo_datasets.formats.image_layout import Take, gap_in, numbers_of, takes_in
from tempo_datasets.formats.pictures import SAMPLED, Cell, Cells, bits_in, decoded, decoded_at, note_on_bits


class ImageFolders(FlatDataset):
    """A recording as image files, which are decoded on demand."""

    def __init__(self, root: Path, files: list[Path], key: str | None, axes: Sequence[str] = ()) -> None:
        """`axes` names the action columns of its CSV files."""
        self._takes = takes = takes_in(root, files, key)
        self._axes = list(axes)
        cameras, bits = _cameras_of(takes), {}
        lengths = np.array([len(take.cameras[cameras[0]]) for take in takes])
        self._flat: dict[str, Cells | np.ndarray] = {"ep_len": lengths}
        self.used_paths = used = [take.actions for take in takes if take.actions]
        for camera in cameras:
            images = [take.cameras[camera] for take in takes]
            used += (every := [image for some in images for image in some])
            bits[camera] = bits_in(map(Path.read_bytes, every[:: -(-len(every) // SAMPLED)]))
            frame = partial(_frame, images, bits[camera])
            self._flat[camera] = Cells(str(root), lengths, _first(images, frame), frame)
        gaps = [gap for take in takes for images in take.cameras.values() if (gap := gap_in(images))]
        names: list[str] = []
        if takes[0].actions:
            if gap := next((one for one in gaps if one.counted), None):
                raise InputError(
                    f"The frames between {gap.before} and {gap.after.name} are missing, so the rest cannot "
                    "be paired with their actions. Add them, or split the episode there."
                )
            self._flat[ACTION], names, others = _actions(takes, lengths, axes)
            self._flat |= {name: UNREAD for name in others if name not in self._flat}
        super().__init__(str(root), "images", key)
        if names:
            self.note(f"The actions' axes are the columns {', '.join(names)}.")
        if gaps:
            self.note(
                f"Frames seem to be missing, first between {gaps[0].before} and {gaps[0].after.name}.",
                warn=True,
            )
        if (depth := bits[camera := str(self.sources[PIXELS])]) and depth < 16:
            self.note(note_on_bits(camera, depth), warn=True)

    def _digest(self) -> str:
        def contents(take: Take) -> list[object]:
            frames = {camera: list(map(file_digest, images)) for camera, images in take.cameras.items()}
            return [frames, take.actions and file_digest(take.actions)]

        return self._with_camera(digest([*map(contents, self._takes), *self._axes]))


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
        numbers = [numbers_of(images) for images in take.cameras.values()]
        if len({one[0] for one in numbers if one and one[-1] - one[0] == len(one) - 1}) > 1:
            raise InputError(
                f"The cameras of {take.folder} start at different numbers, so their frames cannot be paired. "
                "Give the frames of one step the same number."
            )
    return list(takes[0].cameras)


def _frame(images: list[list[Path]], bits: int | None, episode: int, row: int) -> np.ndarray:
    with undamaged(file := images[episode][row]):
        return decoded_at(file.read_bytes(), bits) if bits else decoded(file)


def _first(images: list[list[Path]], frame: Cell) -> np.ndarray:
    """The first frame, once every episode is known to begin with one of its size."""
    first = frame(0, 0)
    for episode in range(1, len(images)):
        if (shape := frame(episode, 0).shape) != first.shape:
            raise InputError(
                f"{images[episode][0]} is {shape[0]} x {shape[1]} px, and {images[0][0]} is "
                f"{first.shape[0]} x {first.shape[1]}. Give all frames one size."
            )
    return first


def _actions(
    takes: list[Take], lengths: np.ndarray, axes: Sequence[str]
) -> tuple[np.ndarray, list[str], list[str]]:
    """A row for each frame, with NaN where the last has no action. Then the axes' names, and the others."""
    files = [take.actions for take in takes if take.actions]
    each, names, others, shown = zip(*(read_actions(file, axes) for file in files), strict=True)
    for take, named_images in zip(takes, shown, strict=True):
        stored = [[one.name for one in images[: len(named_images)]] for images in take.cameras.values()]
        if named_images and named_images not in stored:
            raise InputError(
                f"{take.actions} names other images than the first {len(named_images):,} in {take.folder}. "
                "Give each frame the row of the action that follows it."
            )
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
    padded = [np.pad(one, [(0, fewer), (0, 0)], constant_values=np.nan) for one in each]
    return np.concatenate(padded), names[0], [name for some in others for name in some]
