"""Training clips: a few frames one action block apart, with the blocks between them."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from tempo_agents.world_models.compact import CompactConfig
from tempo_datasets import Episode, InputError
from tempo_datasets.frames import resize

MAX_BYTES = 8 * 2**30


class Clips:
    """Holds the episodes in memory, at the model's frame size."""

    def __init__(self, episodes: Iterable[Episode], rows: int, config: CompactConfig) -> None:
        size, block, context = config.image_size, config.action_block, config.context_length
        if rows * size * size * 3 > MAX_BYTES:
            raise InputError(
                f"{rows:,} frames at {size} px pass the trainer's limit of {MAX_BYTES // 2**30} GiB. "
                "Collect fewer episodes, or with a larger frame stride."
            )
        self._frames = np.empty((rows, size, size, 3), dtype=np.uint8)
        actions, starts = [], []
        row = step = 0
        for episode in episodes:
            if block % episode.frame_stride or episode.frames.shape[1] < size:
                raise InputError(
                    f"Training needs frames of {size} px or more, at a stride that divides {block}. "
                    f"Got {episode.frames.shape[1]} px at stride {episode.frame_stride}."
                )
            self._skip = block // episode.frame_stride
            self._frames[row : row + len(episode.frames)] = resize(episode.frames, size)
            first = np.arange(len(episode.frames) - context * self._skip)
            starts.append(np.stack([row + first, step + first * episode.frame_stride], axis=1))
            actions.append(episode.actions)
            row, step = row + len(episode.frames), step + len(episode.actions)
        self._starts, self.actions = np.concatenate(starts), np.concatenate(actions)
        if not len(self._starts):
            raise InputError(f"Training needs episodes of at least {context * block} steps; all are shorter.")
        self._context, self._block = context, block

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """`(count, C + 1, H, W, 3)` frames and `(count, C, A)` blocks."""
        rows, steps = self._starts[rng.integers(len(self._starts), size=count)].T
        frames = self._frames[rows[:, None] + self._skip * np.arange(self._context + 1)]
        actions = self.actions[steps[:, None] + np.arange(self._context * self._block)]
        return torch.from_numpy(frames), torch.from_numpy(actions).reshape(count, self._context, -1)
