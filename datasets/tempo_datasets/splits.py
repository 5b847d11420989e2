"""Which episodes may be learned from, and which may be evaluated on.

Two rules keep them apart. In a file, every tenth episode is for evaluation. In a simulator, training
episodes have even seeds and evaluation episodes odd ones, so no file or run can mix them.
"""

import numpy as np

from tempo_datasets.errors import require_choice

SPLITS = ("train", "eval")
_EVAL_EVERY = 10


def split_of(index: int) -> str:
    """The split of the episode at `index` in a file."""
    return "eval" if index % _EVAL_EVERY == _EVAL_EVERY - 1 else "train"


def split_indices(episodes: int, split: str) -> np.ndarray:
    require_choice("split", split, SPLITS)
    return np.array([index for index in range(episodes) if split_of(index) == split], dtype=np.int64)


def draw_episode_seed(rng: np.random.Generator, split: str) -> int:
    return 2 * int(rng.integers(2**30)) + SPLITS.index(split)
