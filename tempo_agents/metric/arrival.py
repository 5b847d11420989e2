"""How near a frame must be to a goal to count as there: in its latent, and in its picture."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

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
    moves = [picture_distance(frames[1:], frames[:-1], tiles) for frames in episodes if len(frames) > 1]
    return float(np.quantile(np.concatenate(moves), SHARE))


def picture_distance(frames: np.ndarray, goals: np.ndarray, tiles: int) -> np.ndarray:
    """The root mean square difference of blurred thumbnails, of the first camera if a row has more tiles."""
    here, there = (resize(one, SIDE * tiles)[..., :SIDE, :SIDE, :].astype(float) for one in (frames, goals))
    return np.sqrt(np.square(gaussian_filter(here - there, BLUR, axes=(-3, -2))).mean((-3, -2, -1)))
