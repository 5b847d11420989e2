"""Drawing windows from episodes of known length."""

import numpy as np


def draw_starts(
    lengths: np.ndarray, gaps: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each gap, an episode and a row in it, uniform over all rows that have a row `gap` later.

    Lengths and gaps count rows, and every gap must be shorter than the longest episode.
    """
    episodes, rows = np.empty((2, len(gaps)), dtype=np.int64)
    for gap in np.unique(gaps):
        asked = gaps == gap
        starts = np.maximum(lengths - gap, 0)
        ends = np.cumsum(starts)
        picks = rng.integers(ends[-1], size=asked.sum())
        found = np.searchsorted(ends, picks, side="right")
        episodes[asked], rows[asked] = found, picks - (ends - starts)[found]
    return episodes, rows
