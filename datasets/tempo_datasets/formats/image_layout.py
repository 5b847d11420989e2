"""Which of a folder's images make up each episode and each camera, in what order, and with which actions."""

from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from tempo_datasets.errors import InputError
from tempo_datasets.formats import action_files
from tempo_datasets.formats.boundaries import ACTION_NAMES
from tempo_datasets.names import NUMBER, natural

LATE = 1.75  # times the usual wait between frames, after which one is missing


class Take(NamedTuple):
    """One episode's files."""

    folder: Path
    cameras: dict[str, list[Path]]
    actions: Path | None


class Gap(NamedTuple):
    """Where frames are missing from a series."""

    before: Path
    after: Path
    counted: bool  # the names count frames, and do not tell the time


def numbers_of(images: list[Path]) -> list[float]:
    """The first number in their names that rises throughout, if there is one."""
    series = zip(*(map(float, NUMBER.findall(one.stem)) for one in images), strict=False)
    return next((list(one) for one in series if all(a < b for a, b in pairwise(one))), [])


def gap_in(images: list[Path]) -> Gap | None:
    if not (rises := [b - a for a, b in pairwise(numbers_of(images))]):
        return None
    usual = median_low(rises)
    counted = usual.is_integer() and all(one % usual == 0 for one in rises)
    gaps = (
        Gap(*pair, counted) for pair, rise in zip(pairwise(images), rises, strict=True) if rise > LATE * usual
    )
    return next(gaps, None)


def images_among(files: list[Path]) -> list[Path]:
    return [one for one in files if one.suffix.lower() in action_files.IMAGE_SUFFIXES]


def actions_among(files: list[Path]) -> dict[Path, list[Path]]:
    """By the folder that they belong to: `ep1/actions.csv` and `ep1.csv` are both those of `ep1`."""
    found = defaultdict(list)
    for file in files:
        if file.suffix.lower() in action_files.SUFFIXES:
            if file.stem.lower() in ACTION_NAMES:
                found[file.parent].append(file)
            elif file.with_suffix("").is_dir():
                found[file.with_suffix("")].append(file)
    return dict(found)


def takes_in(root: Path, files: list[Path], camera: str | None) -> list[Take]:
    """An episode is a folder that has actions. If none has, it is a folder of frames."""
    series: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for image in images_among(files):
        if NUMBER.search(image.stem):  # goal.png is no frame
            series[image.parent][NUMBER.sub("", image.stem).strip("_-. ").lower()].append(image)
    if not series:
        raise InputError(f"The images in {root} have no order. Number them, as in frame0.png, frame1.png.")
    actions = actions_among(files)
    cameras: dict[Path, dict[str, list[Path]]] = defaultdict(dict)
    for folder, by_name in series.items():
        if actions:
            episode = next((one for one in (folder, *folder.parents) if one in actions), None)
            if episode is None:
                raise InputError(
                    f"{folder} has no actions.npy or actions.csv, and other episodes have. "
                    "Add one, or move that folder away."
                )
        elif camera and any(one.name == camera for one in series):
            episode = folder.parent
        else:
            episode = folder
        for name, images in by_name.items():
            parts = [*folder.relative_to(episode).parts, *[name] * (len(by_name) > 1)]
            cameras[episode]["/".join(filter(None, parts)) or "images"] = _in_order(images)
    if bare := [folder for folder in actions if folder not in cameras and folder != root]:
        raise InputError(f"{bare[0]} has actions and no numbered images. Add them, or move that folder away.")
    if not actions:
        _require_no_cameras_among(root, list(cameras))
    if twice := [some for some in actions.values() if len(some) > 1]:
        raise InputError(f"{twice[0][0]} and {twice[0][1].name} both hold that episode's actions. Keep one.")
    order = sorted(cameras, key=lambda folder: [natural(part) for part in folder.parts])
    return [Take(folder, cameras[folder], actions[folder][0] if actions else None) for folder in order]


def _require_no_cameras_among(root: Path, episodes: list[Path]) -> None:
    nested = [one for one in episodes if root not in (one, one.parent)]
    if len({one.parent for one in nested}) < len(nested) > len({one.name for one in nested}):
        raise InputError(
            f"The folders in {nested[0].parent} may be cameras or episodes. Name a camera, as in "
            f"{root}#{nested[0].name}, or put all episodes' folders side by side."
        )


def _in_order(images: list[Path]) -> list[Path]:
    images = sorted(images, key=lambda image: natural(image.stem))
    # The last number of each name, by the numbers before it.
    runs: dict[object, list[object]] = defaultdict(list)
    for image in images:
        *before, last = natural(image.stem)[1::2]
        if (run := runs[tuple(before)]) and run[-1] == last:
            raise InputError(f"{image} has the number of another image beside it. Keep one of them.")
        run.append(last)
    if len(runs) > 1 and all(run[:2] in ([0, 1], [1, 2]) for run in runs.values()):
        raise InputError(
            f"The numbers of the images in {images[0].parent} start again, so they seem to be of several "
            "episodes or cameras. Give each its own folder."
        )
    return images
