"""Training clips: a few frames one action block apart, with the blocks between them."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from tempo_agents.world_models.compact.model import CompactConfig, CompactWorldModel
from tempo_datasets import Dataset, Episode, InputError
from tempo_datasets.frames import resize

MAX_BYTES = 8 * 2**30
ENCODE_BATCH = 512


class Clips:
    """Holds the episodes in memory, at the model's frame size. A clip is named by the rows of its frames."""

    def __init__(self, episodes: Iterable[Episode], rows: int, config: CompactConfig) -> None:
        size, block = config.image_size, config.action_block
        if rows * size * size * 3 > MAX_BYTES:
            raise InputError(
                f"{rows:,} frames at {size} px pass the trainer's limit of {MAX_BYTES // 2**30} GiB. "
                "Collect fewer episodes, or with a larger frame stride."
            )
        self.frames = torch.empty((rows, size, size, 3), dtype=torch.uint8)
        self._first_action, self._rows_left, self._scenes = np.empty((3, rows), dtype=np.int64)
        actions, row, step = [], 0, 0
        for episode in episodes:
            if block % episode.frame_stride or min(episode.frames.shape[1:3]) < size:
                raise InputError(
                    f"Training needs frames of {size} px or more, at a stride that divides {block}. "
                    f"Got {min(episode.frames.shape[1:3])} px at stride {episode.frame_stride}."
                )
            self._skip, within = block // episode.frame_stride, np.arange(len(episode.frames))
            self.frames.numpy()[row + within] = resize(episode.frames, size)
            self._first_action[row + within] = step + within * episode.frame_stride
            self._rows_left[row + within], self._scenes[row + within] = within[::-1], episode.scene or 0
            actions.append(episode.actions)
            row, step = row + len(episode.frames), step + len(episode.actions)
        self.actions, self._block = np.concatenate(actions), block
        self._starts: dict[int, np.ndarray] = {}

    @classmethod
    def read(cls, data: Dataset, indices: np.ndarray, every: int, config: CompactConfig) -> Self:
        """Those episodes of a data set, keeping one in `every` of their frames."""
        episodes = tqdm(data.read(indices, every), "read", len(indices), disable=None, leave=False)
        return cls(episodes, int((-(-data.lengths[indices] // every)).sum()), config)

    @torch.no_grad()
    def latents(self, model: CompactWorldModel) -> Tensor:
        """The latent of every row, on the model's device. It puts the model in eval mode."""
        device = model.action_mean.device
        return torch.cat([model.eval().encode(part.to(device)) for part in self.frames.split(ENCODE_BATCH)])

    def starts(self, blocks: int) -> np.ndarray:
        """The rows that have `blocks` action blocks after them."""
        if blocks not in self._starts:
            self._starts[blocks] = np.flatnonzero(self._rows_left >= blocks * self._skip)
        if not len(self._starts[blocks]):
            raise InputError(
                f"Training needs episodes of at least {blocks * self._block} steps; all are shorter."
            )
        return self._starts[blocks]

    def later(self, rows: Tensor, blocks: tuple[int, int], rng: np.random.Generator) -> Tensor:
        """For each row, one from so many `blocks` on in its episode, or the last that there is."""
        ahead = rng.integers(*blocks, size=len(rows), endpoint=True) * self._skip
        return rows + torch.from_numpy(np.minimum(ahead, self._rows_left[rows.numpy()]))

    def coming(self, rows: Tensor, blocks: int) -> Tensor:
        """`(*rows, blocks, steps, A)`: the actions after each row. An episode's last block is held."""
        at = rows.numpy()[..., None]
        left = self._rows_left[at] * (self._block // self._skip)
        steps = np.minimum(np.arange(blocks * self._block), left - 1)
        return torch.from_numpy(self.actions[self._first_action[at] + steps]).unflatten(-2, (blocks, -1))

    def summed(self, rows: Tensor) -> Tensor:
        """`(*rows, A)`: the actions up to each row less their mean, in blocks. Only differences count."""
        return torch.from_numpy(self._sums[self._first_action[rows.numpy()]])

    @cached_property
    def _sums(self) -> np.ndarray:
        sums = (self.actions - self.actions.mean(0, np.float64)).cumsum(0) / self._block
        return np.pad(sums, ((1, 0), (0, 0))).astype(np.float32)

    def sample(
        self, count: int, blocks: int, rng: np.random.Generator, single_scene: bool = False
    ) -> tuple[Tensor, Tensor]:
        """`(count, blocks + 1)` rows, and the `(count, blocks, A)` actions between them."""
        starts = self.starts(blocks)
        if single_scene:
            starts = starts[self._scenes[starts] == self._scenes[rng.choice(starts)]]
        first = starts[rng.integers(len(starts), size=count), None]
        rows = first + self._skip * np.arange(blocks + 1)
        actions = self.actions[self._first_action[first] + np.arange(blocks * self._block)]
        return torch.from_numpy(rows), torch.from_numpy(actions).reshape(count, blocks, -1)
