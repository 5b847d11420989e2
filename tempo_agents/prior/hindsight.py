"""Episodes as the prior's examples: any later latent of an episode counts as the goal that it was after."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from tempo_agents.metric import Track
from tempo_agents.metric.retracing import Retracing
from tempo_agents.networks import Sized, seeded
from tempo_datasets.errors import InputError

FARTHEST_GOAL = 15  # blocks
SCALE_ROWS = 10_000
FRESH_SHARE = 0.25  # of the examples have no history, as at an episode's start
RECOLOURED_SHARE = 0.4
N = TypeVar("N", bound=Sized)


class Examples(NamedTuple):
    here: Tensor
    before: Tensor
    last: Tensor
    goal: Tensor
    block: Tensor  # that was taken next


@dataclass(frozen=True)
class Hindsight:
    """Episodes laid end to end, with their latents one block apart."""

    latents: Tensor  # (N, D)
    blocks: Tensor  # (N, A), standardised: the one that led to each latent, and 0 before the first
    lengths: Tensor
    recoloured: Tensor | None = None  # the latents of the same frames under other light

    @classmethod
    def of(cls, episodes: Sequence[tuple[Tensor, Tensor]]) -> Self:
        """From each episode's `(T, D)` latents and the `(T - 1, A)` standardised blocks between them."""
        return cls(
            torch.cat([latents for latents, _ in episodes]),
            torch.cat([torch.nn.functional.pad(blocks, (0, 0, 1, 0)) for _, blocks in episodes]),
            torch.tensor([len(latents) for latents, _ in episodes]),
        )

    @classmethod
    def recorded(cls, tracks: Sequence[Track], actions: Sequence[np.ndarray], block: int) -> Self:
        """From standardised `(steps, action_dim)` actions. Closer frames than a block's give more."""
        if block % (stride := tracks[0].stride):
            raise InputError(f"The prior needs frames at a stride that divides {block}, got {stride}.")
        episodes = []
        for track, moves in zip(tracks, actions, strict=True):
            for first in range(block // stride):
                if (count := len(latents := track.latents[first :: block // stride]) - 1) > 0:
                    between = torch.from_numpy(moves[first * stride :][: count * block]).float()
                    episodes.append((latents, between.reshape(count, -1)))
        if not episodes:
            raise InputError(f"The prior needs episodes of at least {block} steps.")
        return cls.of(episodes)

    def first(self, rows: int) -> Self:
        """Whole episodes from the start, with about so many rows in all."""
        lengths = self.lengths[: max(1, int((self.lengths.cumsum(0) <= rows).sum()))]
        return type(self)(
            self.latents[: lengths.sum()].half().float(), self.blocks[: lengths.sum()].half().float(), lengths
        )

    def retraced(self, core: int, seed: int) -> Self:
        """With more episodes, which end as these begin. Their blocks are unknown, and 0."""
        new = Retracing.of(self.latents[:, :core], self.lengths.numpy(), 1, seed)
        return type(self)(
            torch.cat([self.latents, new.applied(self.latents)]),
            torch.nn.functional.pad(self.blocks, (0, 0, 0, sum(new.lengths))),
            torch.cat([self.lengths, self.lengths.new_tensor(new.lengths)]),
            None if self.recoloured is None else torch.cat([self.recoloured, new.applied(self.recoloured)]),
        )

    def starts(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Random rows, how many follow each in its episode, and whether any comes before it."""
        lengths = self.lengths.numpy()
        ends = lengths.cumsum()
        # A start is any row but an episode's last.
        starts = rng.integers(ends[-1] - len(ends), size=count)
        episodes = np.searchsorted(ends - np.arange(1, len(ends) + 1), starts, side="right")
        rows = starts + episodes
        return rows, ends[episodes] - 1 - rows, rows > (ends - lengths)[episodes]

    @property
    def seen(self) -> Tensor:
        """The latents, and after them any recoloured ones."""
        return self.latents if self.recoloured is None else torch.cat([self.latents, self.recoloured])

    def as_seen(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Those rows in `seen`. A goal's picture is taken once, and the light may have changed since."""
        if self.recoloured is None:
            return rows
        return rows + len(self.latents) * (rng.random(len(rows)) < RECOLOURED_SHARE)

    def sample(self, count: int, rng: np.random.Generator) -> Examples:
        """Nearer goals are drawn more often."""
        rows, left, has_past = self.starts(count, rng)
        gaps = 1 + (np.minimum(left, FARTHEST_GOAL) * rng.random(count) ** 1.5).astype(int)
        seen = (rng.random(count) >= FRESH_SHARE) & has_past
        return Examples(
            self.latents[rows],
            self.latents[rows - seen],
            self.blocks[rows] * torch.from_numpy(seen)[:, None],
            self.latents[rows + gaps],
            self.blocks[rows + 1],
        )

    def network(self, start: N | None, seed: int, kind: type[N], *sizes: int) -> N:
        """On the CPU: a copy of `start`, or a new one whose `read` is scaled to these latents."""
        if start is not None:
            return copy.deepcopy(start).cpu()
        with seeded(seed):
            network: Any = kind(*sizes)
        rows, *_ = self.starts(SCALE_ROWS, np.random.default_rng(seed))
        network.read.set_scale(self.latents[rows], self.latents[rows + 1])
        return network

    def tensors(self) -> dict[str, Tensor]:
        return {"latents": self.latents.half(), "blocks": self.blocks.half(), "lengths": self.lengths}

    @classmethod
    def from_tensors(cls, saved: Mapping[str, Tensor]) -> Self:
        return cls(saved["latents"].float(), saved["blocks"].float(), saved["lengths"])
