"""Checking what callers hand to an agent."""

from typing import Any

import numpy as np

from tempo_datasets.errors import InputError
from tempo_datasets.frames import as_frames


def as_batch(obs: Any, goal: Any) -> tuple[np.ndarray, np.ndarray, bool]:
    """Observations and goals as `(B, H, W, 3)`, and whether they came as single frames."""
    frames, goals = as_frames(obs, "obs"), as_frames(goal, "goal")
    if frames.ndim > 4:
        raise InputError(f"obs must have shape (H, W, 3) or (N, H, W, 3), got {frames.shape}.")
    if frames.shape[:-3] != goals.shape[:-3]:
        raise InputError(
            f"obs {frames.shape} and goal {goals.shape} are mismatched batches. Give a goal a frame."
        )
    single = frames.ndim == 3
    return (frames[None], goals[None], single) if single else (frames, goals, single)


def as_mask(value: Any, name: str, envs: int) -> np.ndarray:
    """One flag for each env. None is all False, and a lone flag stands for every env."""
    mask = np.asarray(False if value is None else value.cpu() if hasattr(value, "cpu") else value)
    if mask.shape not in ((), (envs,)) or not np.isin(mask, (0, 1)).all():
        raise InputError(f"{name} must be one True or False for each of the {envs} envs, got {value!r}.")
    return np.broadcast_to(mask.astype(bool), envs)
