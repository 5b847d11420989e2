"""A directed graph of landmark latents, whose edges are transitions that really happened."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from tempo_agents.metric import Track

LANDMARKS, LATENTS_A_LANDMARK, SEEDING_SAMPLE = 1000, 8, 30_000
MOST_EDGES = 24_000
MOST_MISSES = 3  # after which an edge is left out, until it is taken again
BLIND_CROWD, BLIND_STAY, BLIND_TOLL = 5, 0.5, 100
CHUNK_ROWS, KEPT_WAYS = 4096, 1000
Edge = tuple[int, int]


class LandmarkGraph:
    """`misses[a, b]` is 0 for an edge from a to b, more for one that plans failed on, and -1 for none."""

    def __init__(
        self, landmarks: Tensor, misses: np.ndarray, blind: np.ndarray, stride: int, radius: float
    ) -> None:
        self.landmarks, self.misses = landmarks, misses
        self.blind = blind  # such a landmark may stand for several places, so paths avoid it
        self.stride = stride  # the env steps of an edge
        self.radius = radius  # the median distance from a latent to its landmark
        self.moves: dict[Edge, np.ndarray] = {}  # the action block of each edge that the model cannot foresee
        self._reversed: csr_array | None = None
        self._ways: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    @classmethod
    def build(cls, tracks: Sequence[Track], stride: int, seed: int = 0) -> Self:
        """An edge spans `stride` steps, or a track's own stride if that is longer."""
        latents, rng = torch.cat([track.latents for track in tracks]), np.random.default_rng(seed)
        count = min(LANDMARKS, -(-len(latents) // LATENTS_A_LANDMARK))
        sample = latents[rng.permutation(len(latents))[:SEEDING_SAMPLE]]
        landmarks = _spread_out(sample, count, rng).bfloat16().float()  # as they are saved
        count = len(landmarks)
        distances, cells = _nearest(latents, landmarks)
        skip = max(1, stride // tracks[0].stride)
        episodes = np.repeat(np.arange(len(tracks)), [len(track.latents) for track in tracks])
        joined = episodes[:-skip] == episodes[skip:]
        tails, heads = cells[:-skip][joined], cells[skip:][joined]
        edges, times = np.unique((tails * count + heads)[tails != heads], return_counts=True)
        misses = np.full((count, count), -1, np.int8)
        commonest = np.argsort(-times, kind="stable")[:MOST_EDGES]
        misses.flat[edges[commonest]] = times[commonest] < 2  # what happened once may be the encoder's slip
        blind = _blind(tails, heads, count)
        return cls(landmarks, misses, blind, skip * tracks[0].stride, float(np.median(distances)))

    def cells(self, latents: Tensor) -> np.ndarray:
        """The landmark nearest each of `(N, D)` latents."""
        return _nearest(latents.cpu(), self.landmarks)[1]

    def around(self, latent: Tensor, count: int) -> np.ndarray:
        """The `count` landmarks nearest a latent, the nearest first."""
        return (self.landmarks - latent.cpu()).square().sum(1).argsort()[:count].numpy()

    def ways_to(self, goals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each landmark's fewest steps to any of `goals`, and its next landmark, negative if it has none."""
        if self._reversed is None:
            heads, tails = np.nonzero((self.misses.T >= 0) & (self.misses.T <= MOST_MISSES))
            steps = (
                self.stride * 2.0 ** self.misses[tails, heads] * np.where(self.blind[heads], BLIND_TOLL, 1)
            )
            ends = heads.astype(np.int32), tails.astype(np.int32)
            self._reversed = csr_array((steps, ends), self.misses.shape)
            self._ways.clear()
        if (key := goals.tobytes()) not in self._ways:
            if len(self._ways) == KEPT_WAYS:
                del self._ways[next(iter(self._ways))]
            self._ways[key] = dijkstra(
                self._reversed, indices=goals, return_predecessors=True, min_only=True
            )[:2]
        return self._ways[key]

    def add(self, edge: Edge, unforeseen: np.ndarray | None = None) -> None:
        """A transition that has just happened: a new edge at half weight, and a known one at full weight."""
        if edge[0] != edge[1]:
            if unforeseen is not None and self.misses[edge] < 0:
                self.moves[edge] = unforeseen
            self.misses[edge], self._reversed = self.misses[edge] < 0, None

    def weaken(self, unreached: Sequence[int]) -> None:
        """Halve the weight of every edge into landmarks that the agent failed to reach."""
        into = self.misses[:, unreached]
        self.misses[:, unreached] = into + ((into >= 0) & (into <= MOST_MISSES))
        self._reversed = None

    def tensors(self) -> dict[str, Tensor]:
        tails, heads = np.nonzero(self.misses >= 0)
        return {
            "landmarks": self.landmarks.bfloat16(),
            "degrees": torch.from_numpy(np.bincount(tails, minlength=len(self.misses))).short(),
            "heads": torch.from_numpy(heads).short(),
            "misses": torch.from_numpy(self.misses[tails, heads]),
            "move_edges": torch.tensor(list(self.moves), dtype=torch.int16),
            "moves": torch.tensor([block.tolist() for block in self.moves.values()]),
            "blind": torch.from_numpy(self.blind),
            "stride": torch.tensor(self.stride),
            "radius": torch.tensor(self.radius, dtype=torch.float64),
        }

    @classmethod
    def from_tensors(cls, saved: Mapping[str, Tensor]) -> Self:
        misses = np.empty((len(saved["landmarks"]),) * 2, np.int8)
        landmarks = saved["landmarks"].float()
        graph = cls(landmarks, misses, saved["blind"].numpy(), int(saved["stride"]), float(saved["radius"]))
        graph.load_edges(saved)
        return graph

    def load_edges(self, saved: Mapping[str, Tensor]) -> None:
        tails = np.repeat(np.arange(len(self.misses)), saved["degrees"].numpy())
        self.misses[:], self._reversed = -1, None
        self.misses[tails, saved["heads"].numpy()] = saved["misses"].numpy()
        self.moves = dict(zip(map(tuple, saved["move_edges"].tolist()), saved["moves"].numpy(), strict=True))


def _spread_out(latents: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """k-means++ seeding. It gives fewer than `count` if there are fewer distinct latents."""
    chosen, gaps = [int(rng.integers(len(latents)))], torch.full((len(latents),), torch.inf)
    for _ in range(count - 1):
        gaps = gaps.minimum((latents - latents[chosen[-1]]).square().sum(1))
        if not (running := gaps.double().cumsum(0))[-1]:
            break
        chosen.append(int(torch.searchsorted(running, running[-1] * rng.random(), right=True)))
    return latents[chosen]


def _blind(tails: np.ndarray, heads: np.ndarray, count: int) -> np.ndarray:
    """Where the encoder loses sight of what moves, many latents crowd on one landmark and stay there."""
    visits, stays = (np.bincount(cells, minlength=count) for cells in (tails, tails[tails == heads]))
    return (visits > BLIND_CROWD * np.median(visits)) & (stays > BLIND_STAY * visits)


def _nearest(latents: Tensor, landmarks: Tensor) -> tuple[np.ndarray, np.ndarray]:
    # Written in place: small results that lay between the large freed products would pin all of those.
    distances, cells = np.empty(len(latents), np.float32), np.empty(len(latents), np.int64)
    for first in range(0, len(latents), CHUNK_ROWS):
        rows = slice(first, first + CHUNK_ROWS)
        distances[rows], cells[rows] = (one.numpy() for one in torch.cdist(latents[rows], landmarks).min(1))
    return distances, cells
