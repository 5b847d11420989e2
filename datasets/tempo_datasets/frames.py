"""What counts as a frame, and the one way that frames are resized."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from tempo_datasets.errors import InputError

ASPECT_SLACK = 1.05


def as_frames(value: Any, name: str) -> np.ndarray:
    """Return `value`, an array or a tensor, as `(..., H, W, 3)` uint8, or say why it is not that."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    try:
        frames = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be uint8 frames of one shape, (H, W, 3): {error}") from error
    if frames.dtype.kind not in "buif":
        raise InputError(f"{name} must be an array or tensor of uint8 frames, got {type(value).__name__}.")
    if frames.ndim < 3 or frames.shape[-1] != 3 or frames.size == 0:
        channels_first = frames.ndim >= 3 and frames.shape[-3] == 3
        fix = " Move the channels last: np.moveaxis(frames, -3, -1)." if channels_first else ""
        raise InputError(f"{name} must have shape (H, W, 3) or (N, H, W, 3), got {frames.shape}.{fix}")
    if frames.dtype != np.uint8:
        raise InputError(
            f"{name} must be uint8 in the range 0 to 255, got {frames.dtype} in the range "
            f"{frames.min():g} to {frames.max():g}. Scale to 0 to 255, then convert to uint8."
        )
    return frames


def resize(frames: np.ndarray, size: int) -> np.ndarray:
    """Area-average `(..., H, W, 3)` frames to `size` x `size`."""
    if frames.shape[-3:-1] == (size, size):
        return frames
    flat = np.ascontiguousarray(frames).reshape(-1, *frames.shape[-3:])
    resized = [cv2.resize(frame, (size, size), interpolation=cv2.INTER_AREA) for frame in flat]
    return np.stack(resized).reshape(*frames.shape[:-3], size, size, 3)


def same_aspect(shape: Sequence[int], other: Sequence[int]) -> bool:
    """For two shapes that begin with a height and a width."""
    return 1 / ASPECT_SLACK < shape[1] / shape[0] * other[0] / other[1] < ASPECT_SLACK
