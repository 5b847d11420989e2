"""Subgoals retrieved from the recorded episode that passes nearest both the agent and its goal.

They stand in for the graph where landmarks lie too far apart, as in manipulation.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn

from tempo_agents.metric import Track
from tempo_agents.subgoals.protocol import Subgoal

FEWEST_LATENTS, MOST_LATENTS = 8000, 20_000  # with fewer, no episode passes near enough
GROUP, CODES = 4, 256  # a byte stands for 4 values of a latent
MOST_PLANS = 4  # from the agent to the goal along an episode
PLAN_PRICE = 0.013  # of each of those, as a share of the latent's usual squared change in kappa steps


class Trails:
    """Whole episodes' latents, compressed by product quantisation."""

    def __init__(self, saved: Mapping[str, Tensor]) -> None:
        self._saved, self.stride = dict(saved), int(saved["stride"])
        groups = [book[codes.long()] for book, codes in zip(saved["books"], saved["codes"], strict=True)]
        self.latents = torch.cat(groups, 1).float()[:, : int(saved["width"])]
        self.rows_left = torch.cat([torch.arange(length).flip(0) for length in saved["lengths"].tolist()])

    @classmethod
    def build(cls, tracks: Sequence[Track], seed: int = 0) -> Self | None:
        ends = np.cumsum([len(track.latents) for track in tracks])
        if ends[-1] < FEWEST_LATENTS:
            return None
        latents = torch.cat([track.latents for track in tracks])[:MOST_LATENTS]
        lengths = np.diff(np.unique(ends.clip(max=len(latents))), prepend=0)
        groups = nn.functional.pad(latents, (0, -latents.shape[1] % GROUP)).split(GROUP, 1)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")
            found = [kmeans2(one.numpy(), CODES, minit="points", seed=seed) for one in groups]
        books, codes = (torch.from_numpy(np.stack(column)) for column in zip(*found, strict=True))
        sizes = {"lengths": lengths, "stride": tracks[0].stride, "width": latents.shape[1]}
        saved = {name: torch.tensor(value, dtype=torch.int32) for name, value in sizes.items()}
        return cls({"books": books.bfloat16(), "codes": codes.byte(), **saved})

    def tensors(self) -> dict[str, Tensor]:
        return self._saved


class TrailFollower:
    """Aims one plan along the stored episode that best joins the agent to its goal."""

    def __init__(self, trails: Trails, plan_steps: int, scale: float) -> None:
        self._latents, self._hops = trails.latents, max(1, round(plan_steps / trails.stride))
        gaps = torch.arange(1, MOST_PLANS * self._hops + 1)
        self._prices = torch.where(
            gaps <= trails.rows_left[:, None], PLAN_PRICE * scale**2 * gaps / self._hops, torch.inf
        )

    def aim(self, latent: Tensor, goal: Tensor) -> Subgoal:
        """Once the goal is about one plan away, it is the target itself."""
        to_here, to_goal = torch.cdist(torch.stack([latent, goal]).cpu(), self._latents).square()
        longest = self._prices.shape[1]
        later = nn.functional.pad(to_goal[1:], (0, longest)).unfold(0, longest, 1)
        best, gaps = (later + self._prices).min(1)
        row = int((to_here + best).argmin())
        path = list(range(row, row + int(gaps[row]) + 2))
        if len(path) - 1 <= self._hops + 1:
            return Subgoal(goal)
        return Subgoal(self._latents[path[self._hops]].to(goal.device), path)
