"""How near a latent must be to a goal's to count as there."""

from collections.abc import Sequence

import torch

from tempo_agents.metric.buffer import Track
from tempo_datasets.errors import InputError

SHARE = 0.8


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
