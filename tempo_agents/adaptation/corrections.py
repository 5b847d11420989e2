"""Ways to undo a fault of a fixed camera, each by fitting one frame to the background of clean ones.

They take and give `(H, W, 3)` floats to 255. The fits are robust, since things that move are not background.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from tempo_datasets.frames import resize

FIT_ROUNDS, FIT_PIXELS = 8, 4096
FLAT_SHARE, FLAT_RANGE, OFF_BACKGROUND = 1 / 7, 2, 8  # a share of the side, and two numbers of levels
GAIN_DEGREE, DARK = 6, 8.0  # DARK is added before a logarithm, so that black pixels do not sway it
GAIN_TOLERANCES = 0.3, 0.02  # in the first round and the last, as logarithms
SLIDE_TOLERANCES = 200, 12  # in levels
SEARCH_SIDE, SEARCH_REACH, SEARCH_TOLERANCE = 32, 4, 24


def inpainted(frame: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Puts the background where something large and featureless covers it."""
    side = max(3, round(FLAT_SHARE * min(frame.shape[:2])) | 1)
    flat = cv2.morphologyEx(frame, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8)).max(-1) <= FLAT_RANGE
    foreign = cv2.blur(np.abs(frame - background).max(-1), (side, side)) > OFF_BACKGROUND
    # One pixel wider, for the edge that is part cover and part scene.
    covered = cv2.dilate((flat & foreign).astype(np.uint8), np.ones((side + 2, side + 2), np.uint8))
    return np.where(covered[..., None], background, frame)


def relit(frame: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Flat-field correction: divides out the smooth gain that best turns the background into the frame."""
    basis = _polynomials(*frame.shape[:2])
    some = slice(None, None, len(basis) // FIT_PIXELS | 1)
    seen, still = frame.reshape(-1, 3)[some], background.reshape(-1, 3)[some]

    def misfit(terms: np.ndarray) -> np.ndarray:
        return np.log((seen / np.exp(basis[some] @ terms)[:, None] + DARK) / (still + DARK))

    terms = np.zeros(basis.shape[1])
    terms[0] = np.median(misfit(terms))
    for tolerance in np.geomspace(*GAIN_TOLERANCES, FIT_ROUNDS):
        errors = misfit(terms)
        terms += _weighted_fit(basis[some], errors.mean(1), _trust(errors, tolerance))
    return frame / np.exp(basis @ terms, dtype=np.float32).reshape(*frame.shape[:2], 1)


def registered(frame: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Lucas-Kanade registration: slides the picture back. The edge that it lacks is the background's."""
    slopes = np.stack(np.gradient(background, axis=(1, 0)), -1).reshape(-1, 2)
    size, pixels = np.array(frame.shape[1::-1]), np.indices(frame.shape[1::-1]).T

    def moved(slide: np.ndarray) -> np.ndarray:
        places = (pixels + slide).astype(np.float32, order="C")
        seen = ((places > -0.5) & (places < size - 0.5)).all(-1, keepdims=True)
        across, down = cv2.split(places)
        found = cv2.remap(frame, across, down, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        return np.where(seen, found, background)

    slide = _rough_slide(frame, background) * size
    for tolerance in np.geomspace(*SLIDE_TOLERANCES, FIT_ROUNDS):
        errors = (background - moved(slide)).reshape(-1, 3)
        slide += _weighted_fit(slopes, errors.ravel(), _trust(errors, tolerance).repeat(3))
    return moved(slide)


# In the order of use: a cover is featureless only before it is relit, and registration needs even light.
CORRECTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "inpainting": inpainted,
    "flat_field": relit,
    "registration": registered,
}


@dataclass(frozen=True)
class Correction:
    """The corrections that frames get before they are encoded, and the background that those fit them to."""

    background: Tensor  # (H, W, 3) uint8, on the CPU
    names: tuple[str, ...]

    def __call__(self, frames: Tensor) -> Tensor:
        """`(..., H, W, 3)` uint8 frames, corrected one by one, at the background's size."""
        background, corrected = self.background.float().numpy(), []
        for frame in frames.reshape(-1, *frames.shape[-3:]).cpu().numpy():
            frame = cv2.resize(frame, background.shape[1::-1], interpolation=cv2.INTER_AREA).astype(
                np.float32
            )
            for name in self.names:
                frame = CORRECTIONS[name](frame, background)
            corrected.append(frame.round().clip(0, 255).astype(np.uint8))
        return (
            torch.from_numpy(np.stack(corrected))
            .view(*frames.shape[:-3], *background.shape)
            .to(frames.device)
        )

    def tensors(self) -> dict[str, Tensor]:
        return {"background": self.background, **{name: torch.tensor(True) for name in self.names}}

    @classmethod
    def from_tensors(cls, saved: Mapping[str, Tensor]) -> Self:
        return cls(saved["background"], tuple(name for name in CORRECTIONS if name in saved))


def _rough_slide(frame: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Across and down, as shares of the side. It is searched for, since slopes reach only a pixel or so."""
    small, still = resize(frame, SEARCH_SIDE), resize(background, SEARCH_SIDE)
    padded = np.pad(small, [(SEARCH_REACH,) * 2] * 2 + [(0, 0)], "edge")
    views = np.lib.stride_tricks.sliding_window_view(padded, still.shape)[:, :, 0]
    misfit = np.minimum(np.abs(views - still), SEARCH_TOLERANCE).sum((2, 3, 4))
    down, across = np.indices(misfit.shape).reshape(2, -1) - SEARCH_REACH
    best = np.lexsort([np.hypot(down, across), misfit.ravel()])[0]  # along a straight edge, all slides tie
    return np.array([across[best], down[best]]) / SEARCH_SIDE


def _trust(errors: np.ndarray, tolerance: float) -> np.ndarray:
    """Geman-McClure weights, for `(N, 3)` errors."""
    return (1 + np.square(errors / tolerance).mean(1)) ** -2


def _weighted_fit(design: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Least squares. A little ridge keeps at 0 whatever the picture does not determine."""
    weighted = design.T * weights
    gram = weighted @ design
    ridge = (1e-4 * gram.trace() / len(gram) + 1e-9) * np.eye(len(gram))
    return np.linalg.solve(gram + ridge, weighted @ values)


@cache
def _polynomials(height: int, width: int) -> np.ndarray:
    """`(H * W, K)` Legendre polynomials over the frame. The first is the constant."""
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    terms = np.polynomial.legendre.legvander2d(x.ravel(), y.ravel(), [GAIN_DEGREE] * 2)
    return terms[:, [sum(pair) <= GAIN_DEGREE for pair in product(range(GAIN_DEGREE + 1), repeat=2)]]
