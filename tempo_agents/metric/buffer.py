"""Encoded episodes, and the same-episode pairs that a distance learns from."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tempo_datasets.errors import InputError, require_whole

OWN_CAPACITY = 100_000


class Track(NamedTuple):
    """A latent trajectory: one episode's latents, `(T, D)` on the CPU, `stride` steps apart."""

    latents: Tensor
    stride: int


class Pairs(NamedTuple):
    first: Tensor
    second: Tensor
    gaps: Tensor  # in steps


def thinned(tracks: Sequence[Track], most: int) -> list[Track]:
    """At most so many latents, spread evenly over all of the tracks, as one."""
    latents = torch.cat([one.latents for one in tracks])
    every = -(-len(latents) // most)
    return [Track(latents[::every], every * tracks[0].stride)]


class LatentBuffer:
    """A replay buffer of the expert's episodes, and of the newest `capacity` latents of the agent's own."""

    def __init__(self, expert: Sequence[Track] = (), capacity: int = OWN_CAPACITY) -> None:
        require_whole(2, capacity=capacity)
        self.expert, self.capacity = list(expert), capacity
        self.own: deque[Track] = deque()
        self._own_rows = 0
        self._pools: dict[str, _Pool] = {}

    def add(self, track: Track) -> None:
        """Keep one of the agent's own episodes, and drop the oldest if there is no room."""
        if len(track.latents) < 2:
            return
        self.own.append(Track(track.latents[-self.capacity :], track.stride))
        self._own_rows += len(self.own[-1].latents)
        while self._own_rows > self.capacity:
            self._own_rows -= len(self.own.popleft().latents)
        self._pools.pop("own", None)

    def sample(self, count: int, max_gap: int, rng: np.random.Generator) -> Pairs | None:
        """`count` near pairs, their gap uniform up to `max_gap`, and `count` far ones if any exist."""
        for name, tracks in (("expert", self.expert), ("own", self.own)):
            if tracks and name not in self._pools:
                self._pools[name] = _Pool(list(tracks))
        pools = [self._pools[name] for name in sorted(self._pools)]
        # Row g of `available` counts each pool's pairs that are g steps apart.
        available = np.zeros((max((len(pool.pairs) for pool in pools), default=0), len(pools)))
        for column, pool in enumerate(pools):
            available[: len(pool.pairs), column] = pool.pairs
        totals = available.sum(1)
        exists = np.flatnonzero(totals)
        near, far = exists[exists <= max_gap], exists[exists > max_gap]
        if not len(near):
            return None
        gaps = rng.choice(near, count)
        if len(far):
            gaps = np.concatenate([gaps, rng.choice(far, count, p=totals[far] / totals[far].sum())])
        # Equal shares, or thousands of expert episodes would drown the agent's few hundred.
        offered = available[gaps] > 0
        from_first = rng.random(len(gaps)) * offered.sum(1) < offered[:, 0]
        parts = [
            pool.pairs_at(gaps[mask], rng)
            for pool, mask in zip(pools, (from_first, ~from_first), strict=False)
        ]
        return Pairs(*(torch.cat(column) for column in zip(*parts, strict=True)))


class _Pool:
    """Tracks laid end to end, with rows ordered so that those with a pair at any one gap are a prefix."""

    def __init__(self, tracks: Sequence[Track]) -> None:
        strides = {track.stride for track in tracks}
        if len(strides) > 1:
            raise InputError(f"Episodes must share one frame stride, got {sorted(strides)}.")
        self._stride = strides.pop()
        self._latents = torch.cat([track.latents for track in tracks])
        lengths = np.array([len(track.latents) for track in tracks])
        rows_left = np.repeat(np.cumsum(lengths), lengths) - np.arange(lengths.sum()) - 1
        self._order = np.argsort(-rows_left, kind="stable")
        self.pairs = np.zeros((lengths.max() - 1) * self._stride + 1, dtype=np.int64)
        self.pairs[self._stride :: self._stride] = np.bincount(rows_left)[:0:-1].cumsum()[::-1]

    def pairs_at(self, gaps: np.ndarray, rng: np.random.Generator) -> Pairs:
        rows = torch.from_numpy(self._order[rng.integers(self.pairs[gaps])])
        steps = torch.from_numpy(gaps)
        return Pairs(self._latents[rows], self._latents[rows + steps // self._stride], steps)


def median_displacement(tracks: Sequence[Track], steps: int) -> float:
    """The median length of the latent's change over `steps` steps: d-bar in equation 5."""
    if any(steps % track.stride for track in tracks):
        raise InputError(f"kappa={steps} must be a multiple of the episodes' frame stride.")
    changes = [latents[steps // stride :] - latents[: -(steps // stride)] for latents, stride in tracks]
    lengths = torch.cat(changes).norm(dim=-1)
    if not len(lengths):
        raise InputError(f"No episode lasts kappa={steps} steps. Use longer episodes or a smaller kappa.")
    return float(np.median(lengths.numpy()))
