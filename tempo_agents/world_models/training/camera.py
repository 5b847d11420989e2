"""What a real camera does to a picture, at random: it slips, blurs, tints and adds noise."""

from functools import cache

import cv2
import numpy as np
import torch

from tempo_agents.world_models.training.augmentation import hue_rotations

SHARE = 0.5  # of the frames get each change
SLIP, BLUR = 1 / 32, 1 / 64  # at most, as shares of the side
TINT, NOISE = 0.12, 6.0  # at most: on each entry of the colour matrix, and the spread of 255
CHANGES = [  # for the records
    f"on {SHARE:.0%} of the frames each: a shift of up to {SLIP:.1%} of the side, a Gaussian blur of up to "
    f"{BLUR:.1%}, a colour matrix within {TINT} of the identity, and noise of up to {NOISE:g} of 255"
]
LEVELS, HUE = 0.25, 0.06  # at most: on exposure, contrast and saturation, and as a share of a turn
RECOLOURING = (
    f"the same latent for a frame with its exposure, contrast and saturation changed by up to {LEVELS:.0%}, "
    f"and its hue by up to {HUE} of a turn"
)


def disturb(frames: np.ndarray, rng: np.random.Generator, strength: float = 1.0) -> None:
    """Change `(N, S, S, 3)` uint8 frames in place, each in its own way."""
    side = frames.shape[1]
    for frame, (slips, blurs, tints, noisy) in zip(frames, rng.random((len(frames), 4)) < SHARE, strict=True):
        seen = np.ascontiguousarray(frame)
        if slips:
            moved = np.column_stack([np.eye(2), strength * SLIP * side * rng.uniform(-1, 1, 2)])
            seen = cv2.warpAffine(seen, moved, (side, side), borderMode=cv2.BORDER_REPLICATE)
        if blurs:
            seen = cv2.GaussianBlur(seen, (0, 0), 0.1 + strength * BLUR * side * rng.random())
        if tints:
            seen = cv2.transform(seen, np.eye(3) + strength * TINT * rng.uniform(-1, 1, (3, 3)))
        if noisy:
            grain = _grain(seen.size)[rng.integers(seen.size) :][: seen.size].reshape(seen.shape)
            seen = cv2.addWeighted(seen, 1, grain, strength * NOISE * rng.random(), 0, dtype=cv2.CV_8U)
        frame[:] = seen


def recolour(frames: np.ndarray, rng: np.random.Generator) -> None:
    """As another light or a camera's automatic settings would. Each of `frames` may be a whole clip."""
    turned = hue_rotations(torch.from_numpy(HUE * rng.uniform(-1, 1, len(frames))).float()).numpy()
    for frame, hue in zip(frames, turned, strict=True):
        exposure, contrast, saturation = 1 + LEVELS * rng.uniform(-1, 1, 3)
        colours = exposure * (saturation * hue + (1 - saturation) / 3)
        rows = np.ascontiguousarray(frame).reshape(-1, *frame.shape[-2:])
        lift = (1 - contrast) * colours @ rows.mean((0, 1))
        frame[:] = cv2.transform(rows, np.column_stack([contrast * colours, lift])).reshape(frame.shape)


@cache
def _grain(size: int) -> np.ndarray:
    """Drawing fresh noise for every frame would take as long as the encoder does."""
    return np.random.default_rng(0).standard_normal(2 * size, np.float32)
