"""Turning what callers hand to an agent into frames, as its training data was turned into them."""

import os
import warnings
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from PIL import Image

from tempo_agents.goals import AnyOf, InOrder
from tempo_agents.parts import Sensing
from tempo_agents.planning.episode import Steps
from tempo_datasets.errors import InputError
from tempo_datasets.fingerprint import shows_another_scene
from tempo_datasets.formats.pictures import decoded
from tempo_datasets.frames import as_frames, resize, same_aspect
from tempo_datasets.sensors import as_values

RANGE_SLACK = 0.05  # of a vector's widest range, for the noise on a value that never moved
KEPT_FILES, SAVED_SIDE = 4, 256
OTHER_SCENE = (
    "This goal does not look like the frames that the agent was trained on: the parts that stood still there "
    "differ. Check the task, the camera's place, the lighting and the renderer's version."
)


class OutOfRangeError(InputError):
    """A measured value is far outside all that was recorded."""


class Seen(np.ndarray):
    """A frame that is already as the agent sees it."""


class Inputs:
    """Checks observations and goals against an agent's sensors."""

    def __init__(self, sensing: Sensing, saved_goal: Steps | None) -> None:
        self._sensing, self._tiles, self.saved_goal = sensing, sensing.tiles, saved_goal
        self._files: dict[object, Steps] = {}
        self._composed: WeakKeyDictionary[AnyOf | InOrder, Steps] = WeakKeyDictionary()

    def batch(self, obs: Any, goal: Any) -> tuple[np.ndarray, list[Steps], bool]:
        """`(B, H, W, 3)` frames, a goal for each, and whether they came as a single frame."""
        if (frames := self.frames(obs, "obs")).ndim > 4:
            raise InputError(f"obs must have shape (H, W, 3) or (N, H, W, 3), got {frames.shape}.")
        goals = self.goals(goal, frames, shared=False)
        return frames.reshape(-1, *frames.shape[-3:]), goals, frames.ndim == 3

    def goals(self, goal: Any, frames: np.ndarray, shared: bool = True) -> list[Steps]:
        """One for each frame. An array's single goal serves a batch only where it may be `shared`."""
        count = int(np.prod(frames.shape[:-3]))
        if goal is None or isinstance(goal, AnyOf | InOrder | Seen | str | os.PathLike):
            return [self.steps(goal)] * count
        if isinstance(goal, list | tuple) and any(isinstance(one, AnyOf | InOrder) for one in goal):
            if len(goal) != count:
                raise InputError(f"{count} frames and {len(goal)} goals are mismatched batches.")
            return [self.steps(one) for one in goal]
        goals = self.frames(goal, "goal")
        if shared and goals.ndim == 3:
            return [((goals.copy(),),)] * count
        if frames.shape[:-3] != goals.shape[:-3]:
            raise InputError(
                f"obs {frames.shape} and goal {goals.shape} are mismatched batches. Give a goal a frame."
            )
        return [((one,),) for one in goals.reshape(-1, *goals.shape[-3:]).copy()]

    def steps(self, goal: Any) -> Steps:
        """One goal, in any form. A file is decoded once, unless it changes."""
        if goal is None:
            if self.saved_goal is None:
                raise InputError("This agent has no goal of its own. Give one, or set agent.goal.")
            return self.saved_goal
        if isinstance(goal, AnyOf | InOrder):
            if goal not in self._composed:
                self._composed[goal] = tuple(
                    tuple(map(self._single, one.images if isinstance(one, AnyOf) else [one]))
                    for one in (goal.goals if isinstance(goal, InOrder) else [goal])
                )
            return self._composed[goal]
        if not isinstance(goal, str | os.PathLike):
            return ((self._single(goal),),)
        if (stamp := _stamp(goal)) not in self._files:
            self._files = dict([*self._files.items(), (stamp, ((self._single(goal),),))][-KEPT_FILES:])
        return self._files[stamp]

    def to_save(self, goal: Any, least: int | None) -> Steps:
        """A photograph is shrunk, though not under the `least` side that the model reads."""
        side = max(SAVED_SIDE, least or 0)
        return tuple(
            tuple(resize(one, side) if min(one.shape[:2]) > 2 * side else one for one in examples)
            for examples in self.steps(goal)
        )

    def _single(self, goal: Any) -> np.ndarray:
        if (frame := self.frames(goal, "goal")).ndim != 3:
            raise InputError(f"Each picture of a goal must have shape (H, W, 3), got {frame.shape}.")
        return frame.copy()

    def frames(self, given: Any, name: str) -> np.ndarray:
        """From frames, an image file's path, or a dict of sensors. A goal may be the first camera's alone."""
        if isinstance(given, Seen):
            return np.asarray(given)
        if isinstance(given, str | os.PathLike):
            given = read_image(given)
        if tiles := self._tiles:
            first, *_ = tiles.cameras
            if isinstance(given, Mapping) and (name != "goal" or list(given) != [first]):
                frames = tiles.frames(given)
                for camera, shape in tiles.cameras.items():
                    _check_aspect(camera, np.shape(given[camera]), shape)
                for vector, span in tiles.proprio.items():
                    _require_range(
                        vector, as_values(given[vector], vector, (*frames.shape[:-3], len(span[0]))), span
                    )
                return frames
            frames = as_frames(given[first] if isinstance(given, Mapping) else given, name)
            if name != "goal":
                raise InputError(f"{name} must be a dict of {', '.join([*tiles.cameras, *tiles.proprio])}.")
            _check_aspect(name, frames.shape, tiles.cameras[first])
            return tiles.first_camera(frames)
        if isinstance(given, Mapping) and (camera := self._sensing.camera or ""):
            if camera not in given:
                raise InputError(f"{name} lacks {camera}. It has: {', '.join(map(str, given))}.")
            given = given[camera]
        frames = as_frames(given, name)
        for fingerprint in self._sensing.scenery:
            _check_aspect(name, frames.shape, fingerprint["shape"])
        return frames

    def position(self, obs: Any, shape: tuple[int, ...]) -> np.ndarray:
        """What the agent's plans are offsets from, which is 0 unless its data had absolute targets."""
        if (position := self._sensing.position) is None:
            return np.zeros(shape, np.float32)
        if not (isinstance(obs, Mapping) and position.name in obs):
            raise InputError(
                f"This agent gives absolute targets, so obs must be a dict with {position.name}."
            )
        values = as_values(obs[position.name], position.name, shape)
        if position.span:
            _require_range(position.name, values, position.span)
        return values.astype(np.float32)

    def targets(self, obs: Any, plans: np.ndarray) -> np.ndarray:
        """`(B, steps, A)` plans in the env's units, if the robot follows its targets as it did on record."""
        if (position := self._sensing.position) is None:
            return plans
        moved = (plans.cumsum(1) - plans) * np.array(position.follows or 1, np.float32)
        return plans + moved + self.position(obs, plans.shape[::2])[:, None]

    def cameras(self, frame: np.ndarray) -> dict[str, np.ndarray]:
        """Each camera's part of a frame."""
        return self._tiles.pictures(frame) if self._tiles else {self._sensing.camera or "the camera": frame}

    def check_scene(self, goal: np.ndarray) -> None:
        """Goals are checked, and not observations, since a shift that is tested leaves them clean."""
        pictures = self.cameras(goal).values()
        for place, (fingerprint, picture) in enumerate(zip(self._sensing.scenery, pictures, strict=False)):
            if (not place or picture.any()) and shows_another_scene(fingerprint, picture):
                warnings.warn(OTHER_SCENE, stacklevel=1)


def same_goal(one: Steps, other: Steps) -> bool:
    return one is other or (
        list(map(len, one)) == list(map(len, other)) and all(map(np.array_equal, chain(*one), chain(*other)))
    )


def allowed_range(span: Sequence[Sequence[float]]) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest measured values that an agent acts on."""
    low, high = np.array(span)
    slack = RANGE_SLACK * (high - low).max()
    return low - slack, high + slack


def _require_range(name: str, values: np.ndarray, span: Sequence[Sequence[float]]) -> None:
    (low, high), (least, most) = span, allowed_range(span)
    rows = values.reshape(-1, len(low))
    for row, axis in np.argwhere((rows < least) | (rows > most))[:1]:
        raise OutOfRangeError(
            f"{name}[{axis}] is {rows[row, axis]:.3g}, and the agent knows {low[axis]:.3g} to "
            f"{high[axis]:.3g}. Give it in the units and the order of the recordings."
        )


def _check_aspect(name: str, shape: tuple[int, ...], trained: list[int]) -> None:
    if not same_aspect(shape[-3:], trained):
        warnings.warn(
            f"{name} is {shape[-3]} x {shape[-2]} px, another aspect than the {trained[0]} x {trained[1]} of "
            "the training frames. Every frame is squeezed to a square, so a crop or padding moves what the "
            "agent sees. Show it the view that was recorded.",
            stacklevel=1,
        )


def _stamp(path: str | os.PathLike[str]) -> tuple[object, ...]:
    """What changes when the file does."""
    try:
        found = os.stat(os.path.expanduser(path))  # noqa: PTH111, PTH116 - Path's raises for ~nobody
    except OSError:
        return (path,)  # reading it will say why
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    try:
        return decoded(Path(os.path.expanduser(path)))  # noqa: PTH111 - Path's raises for ~nobody
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read an image from {path}: {error}. Give a PNG or JPEG file.") from error


def as_mask(value: Any, name: str, envs: int) -> np.ndarray:
    """One flag for each env. None is all False, and a lone flag stands for every env."""
    mask = np.asarray(False if value is None else value.cpu() if hasattr(value, "cpu") else value)
    if mask.shape not in ((), (envs,)) or not np.isin(mask, (0, 1)).all():
        raise InputError(f"{name} must be one True or False for each of the {envs} envs, got {value!r}.")
    return np.broadcast_to(mask.astype(bool), envs)
