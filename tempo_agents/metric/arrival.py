"""How near a frame must be to a goal to count as there: in its latent, and in its picture."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from tempo_agents.metric.buffer import Track
from tempo_datasets.errors import InputError
from tempo_datasets.frames import resize

SHARE = 0.8
SIDE, BLUR = 32, 1.0  # of the pictures that are compared, in pixels


def radius_of(tracks: Sequence[Track], block: int) -> float:
    """The latent distance within which most pairs of frames lie that are one action block apart."""
    gaps = [max(1, block // track.stride) for track in tracks]
    moves = torch.cat(
        [(one[gap:] - one[:-gap]).norm(dim=-1) for (one, _), gap in zip(tracks, gaps, strict=True)]
    )
    if not len(moves):
        raise InputError(
            f"To tell when a goal is reached, the agent needs episodes of {block} steps or more."
        )
    return moves.quantile(SHARE).item()


def picture_radius_of(episodes: Sequence[np.ndarray], tiles: int) -> float:
    """The same for `picture_distance`, from episodes whose frames are one block apart."""
    small = [thumbnails(frames, tiles) for frames in episodes if len(frames) > 1]
    moves = [picture_distance(one[1:], one[:-1]) for one in small]
    return float(np.quantile(np.concatenate(moves), SHARE))


def thumbnails(frames: np.ndarray, tiles: int) -> np.ndarray:
    """Small and blurred, and of the first camera if a row has more tiles."""
    small = resize(frames, SIDE * tiles)[..., :SIDE, :SIDE, :].astype(float)
    return gaussian_filter(small, BLUR, axes=(-3, -2))


def picture_distance(pictures: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """The root mean square difference of thumbnails."""
    return np.sqrt(np.square(pictures - goals).mean((-3, -2, -1)))


def shows(picture: np.ndarray, examples: np.ndarray, radius: float) -> bool:
    """Whether a thumbnail differs from the examples' median by no more than they do, and half the radius."""
    median = np.median(examples, axis=0)
    usual = np.median(picture_distance(examples, median))
    return bool(picture_distance(picture, median) <= np.hypot(usual, radius / 2))


def off_their_span(latent: Tensor, examples: Tensor, radius: float) -> Tensor:
    """The distance to `(K, D)` latents' mean, less what lies along the directions in which they differ."""
    _, sizes, axes = torch.linalg.svd((examples - examples.mean(0)).cpu(), full_matrices=False)
    variances, apart = sizes.square() / len(examples), (latent - examples.mean(0)).cpu()
    return (apart - (axes @ apart * variances / (variances + (radius / 2) ** 2)) @ axes).norm()
