"""A small summary of training frames, by which an agent can tell that it is shown another scene."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tempo_datasets.dataset import PIXELS, Dataset
from tempo_datasets.frames import resize

SIDE, EPISODES, FRAMES_EACH = 16, 40, 6
SLACK = 4  # of 255, beyond the training frames' own worst; MuJoCo's versions shade one scene up to 3 apart


def sample_frames(data: Dataset, side: int) -> np.ndarray:
    """A few evenly spaced frames from each of some evenly spaced train episodes, resized."""
    train = data.indices("train")
    with data.reading() as read:
        spans = {one: int(data.lengths[one]) for one in train[:: -(-len(train) // EPISODES)].tolist()}
        return np.concatenate(
            [
                resize(read(PIXELS, one, slice(0, rows, -(-rows // FRAMES_EACH))), side)
                for one, rows in spans.items()
            ]
        )


def fingerprint_of(frames: np.ndarray) -> dict[str, Any]:
    """The colours of the half of one camera's thumbnail that moves least."""
    small = resize(frames, SIDE).reshape(-1, SIDE**2, 3)
    median = np.median(small, axis=0).astype(np.uint8)
    motion = np.abs(small - median.astype(np.float32)).mean((0, 2))
    still = np.isin(np.arange(SIDE**2), motion.argsort(kind="stable")[: SIDE**2 // 2])
    found = {"still": np.packbits(still).tobytes().hex()}
    found["colours"] = median[still].tobytes().hex()
    return {**found, "usual": round(float(_difference(found, small).max()), 2)}


def shows_another_scene(fingerprint: Mapping[str, Any], frame: np.ndarray) -> bool:
    """Whether the parts that stood still in training look different in `frame`."""
    small = resize(frame, SIDE).reshape(1, SIDE**2, 3)
    return bool(_difference(fingerprint, small)[0] > fingerprint["usual"] + SLACK)


def _difference(fingerprint: Mapping[str, Any], small: np.ndarray) -> np.ndarray:
    """The upper quartile over the still cells, so that a thing may stray into some of them."""
    still, colours = (
        np.frombuffer(bytes.fromhex(fingerprint[one]), np.uint8) for one in ("still", "colours")
    )
    apart = np.abs(small[:, np.unpackbits(still).astype(bool)] - colours.reshape(-1, 3).astype(np.float32))
    return np.quantile(apart.mean(-1), 0.75, axis=1)
