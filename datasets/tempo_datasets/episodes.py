"""One recorded episode."""

from dataclasses import dataclass

import numpy as np

from tempo_datasets.errors import InputError, require_whole
from tempo_datasets.frames import as_frames


@dataclass(frozen=True, eq=False)
class Episode:
    """One episode: frames `frame_stride` steps apart, and every action from the first to the last."""

    frames: np.ndarray  # (T, H, W, 3) uint8
    actions: np.ndarray  # ((T - 1) * frame_stride, A), in the env's units
    frame_stride: int = 1
    # These two let an env restore a row. No model reads them.
    states: np.ndarray | None = None
    seed: int | None = None
    scene: int | None = None  # shared by episodes with the same scenery, so that batches can keep to one
    scenery: str | None = None  # what an env builds the episode's scene from, where a state does not hold it

    def __post_init__(self) -> None:
        require_whole(1, frame_stride=self.frame_stride)
        object.__setattr__(self, "frames", as_frames(self.frames, "An episode's frames"))
        object.__setattr__(self, "actions", np.asarray(self.actions, dtype=np.float32))
        if self.actions.ndim == 1 and (self.actions == self.actions.round()).all():  # a Discrete env's
            object.__setattr__(self, "actions", self.actions[:, None])
        if self.frames.ndim != 4:
            raise InputError(f"An episode's frames must have shape (T, H, W, 3), got {self.frames.shape}.")
        steps = (len(self.frames) - 1) * self.frame_stride
        if self.actions.ndim != 2 or len(self.actions) != steps:
            raise InputError(
                f"{len(self.frames)} frames at stride {self.frame_stride} need actions of shape "
                f"({steps}, A), got {self.actions.shape}. Leave out any action after the last frame."
            )
        if not np.isfinite(self.actions).all():
            raise InputError("An episode's actions must be finite. Drop any NaN padding.")
