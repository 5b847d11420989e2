"""Checking what callers hand to an agent."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tempo_datasets.errors import InputError
from tempo_datasets.fingerprint import shows_another_scene
from tempo_datasets.formats.pictures import decoded
from tempo_datasets.frames import as_frames
from tempo_datasets.sensors import Sensors, as_values

ASPECT_SLACK = 1.05
OTHER_SCENE = (
    "This goal does not look like the frames that the agent was trained on: the parts that stood still there "
    "differ. Check the task, the camera's place, the lighting and the renderer's version."
)


class Inputs:
    """Turns observations and goals into frames, as an agent's training data was turned into them."""

    def __init__(self, provenance: Mapping[str, Any]) -> None:
        data = provenance.get("fit", {}).get("data", {})
        self.targets_of: str | None = data.get("targets_of")
        self._sensors = Sensors(**data["sensors"]) if "sensors" in data else None
        self.tiles = self._sensors.across if self._sensors else 1  # in a row of a frame
        self._camera, self._fingerprint = data.get("camera"), provenance.get("fingerprint")

    def batch(self, obs: Any, goal: Any) -> tuple[np.ndarray, np.ndarray, bool]:
        """Observations and goals as `(B, H, W, 3)`, and whether they came as single frames."""
        frames, goals = self.frames(obs, "obs"), self.frames(goal, "goal")
        if frames.ndim > 4:
            raise InputError(f"obs must have shape (H, W, 3) or (N, H, W, 3), got {frames.shape}.")
        if isinstance(goal, str | os.PathLike):
            goals = np.broadcast_to(goals, (*frames.shape[:-3], *goals.shape))
        if frames.shape[:-3] != goals.shape[:-3]:
            raise InputError(
                f"obs {frames.shape} and goal {goals.shape} are mismatched batches. Give a goal a frame."
            )
        single = frames.ndim == 3
        return (frames[None], goals[None], single) if single else (frames, goals, single)

    def pairs(self, obs: Any, goal: Any) -> tuple[np.ndarray, np.ndarray]:
        """Frames of any batch shape, and one goal or a goal for each."""
        frames, goal = self.frames(obs, "frames"), self.frames(goal, "goal")
        if goal.shape[:-3] not in ((), frames.shape[:-3]):
            raise InputError(f"frames {frames.shape} and goal {goal.shape} are mismatched batches.")
        return frames, goal

    def frames(self, given: Any, name: str) -> np.ndarray:
        """From frames, an image file's path, or a dict of sensors. A goal may be the first camera's alone."""
        if isinstance(given, str | os.PathLike):
            given = _read_image(given)
        if sensors := self._sensors:
            first, *_ = sensors.cameras
            if isinstance(given, Mapping) and (name != "goal" or list(given) != [first]):
                frames = sensors.frames(given)
                for camera, shape in sensors.cameras.items():
                    _check_aspect(camera, np.shape(given[camera]), shape)
                return frames
            frames = as_frames(given[first] if isinstance(given, Mapping) else given, name)
            if name != "goal":
                raise InputError(
                    f"{name} must be a dict of {', '.join([*sensors.cameras, *sensors.proprio])}."
                )
            _check_aspect(name, frames.shape, sensors.cameras[first])
            return sensors.first_camera(frames)
        if isinstance(given, Mapping) and self._camera:
            if self._camera not in given:
                raise InputError(f"{name} lacks {self._camera}. It has: {', '.join(map(str, given))}.")
            given = given[self._camera]
        frames = as_frames(given, name)
        _check_aspect(name, frames.shape, self._fingerprint["shape"] if self._fingerprint else None)
        return frames

    def position(self, obs: Any, shape: tuple[int, ...]) -> np.ndarray:
        """What the agent's actions are offsets from, which is 0 unless its data had absolute targets."""
        if self.targets_of is None:
            return np.zeros(shape, np.float32)
        if not (isinstance(obs, Mapping) and self.targets_of in obs):
            raise InputError(
                f"This agent gives absolute targets, so obs must be a dict with {self.targets_of}."
            )
        return as_values(obs[self.targets_of], self.targets_of, shape).astype(np.float32)

    def check_scene(self, goal: np.ndarray) -> None:
        """Goals are checked, and not observations, since a shift that is tested leaves them clean."""
        if self._fingerprint and not self._sensors and shows_another_scene(self._fingerprint, goal):
            warnings.warn(OTHER_SCENE, stacklevel=1)


def _check_aspect(name: str, shape: tuple[int, ...], trained: list[int] | None) -> None:
    if trained and not 1 / ASPECT_SLACK < shape[-2] / shape[-3] * trained[0] / trained[1] < ASPECT_SLACK:
        warnings.warn(
            f"{name} is {shape[-3]} x {shape[-2]} px, another aspect than the {trained[0]} x {trained[1]} of "
            "the training frames. Every frame is squeezed to a square, so a crop or padding moves what the "
            "agent sees. Show it the view that was recorded.",
            stacklevel=1,
        )


def _read_image(path: str | os.PathLike[str]) -> np.ndarray:
    try:
        return decoded(Path(os.path.expanduser(path))).copy()  # noqa: PTH111 - Path's raises for ~nobody
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read an image from {path}: {error}. Give a PNG or JPEG file.") from error


def as_mask(value: Any, name: str, envs: int) -> np.ndarray:
    """One flag for each env. None is all False, and a lone flag stands for every env."""
    mask = np.asarray(False if value is None else value.cpu() if hasattr(value, "cpu") else value)
    if mask.shape not in ((), (envs,)) or not np.isin(mask, (0, 1)).all():
        raise InputError(f"{name} must be one True or False for each of the {envs} envs, got {value!r}.")
    return np.broadcast_to(mask.astype(bool), envs)
