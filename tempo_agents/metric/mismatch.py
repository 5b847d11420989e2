"""How unlike a goal's pictures a frame is: finer than a latent can tell, and with no reward."""

from collections.abc import Sequence

import numpy as np

from tempo_datasets.frames import resize

SIDE = 48
NOISE = 2  # times a frame's median difference, up to which a pixel's is put down to the camera
SHRINK = 5  # the colour in which the examples differ most counts this many times less


class Mismatch:
    """The summed difference of a frame's first camera from the median of a goal's examples.

    A thing that is anywhere in the examples, such as a robot's arm, is not in their median, and its colour
    counts little. Most pixels show still scenery, so each frame's median difference measures its noise.
    """

    def __init__(self, examples: Sequence[np.ndarray], tiles: int) -> None:
        """From frames that have so many `tiles` in a row."""
        self._tiles = tiles
        small = np.concatenate([self._small(one[None]) for one in examples])
        self._median = np.median(small, axis=0)
        colours = (small - self._median).reshape(-1, 3)
        sizes, axes = np.linalg.eigh(colours.T @ colours)
        self._weights = axes / np.sqrt(1 + (SHRINK**2 - 1) * sizes.clip(0) / max(sizes[-1], 1))

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """One number for each of `(T, H, W, 3)` frames."""
        apart = np.linalg.norm((self._small(frames) - self._median) @ self._weights, axis=-1)
        return (apart - NOISE * np.median(apart, (1, 2), keepdims=True)).clip(0).sum((1, 2))

    def _small(self, frames: np.ndarray) -> np.ndarray:
        height, width = (one // self._tiles for one in frames.shape[1:3])
        return resize(frames[:, :height, :width], SIDE).astype(np.float32)
