"""Gradient steps on a copy of the encoder, and the measure that decides whether it is kept."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tempo_agents.world_models import WorldModel
from tempo_datasets.errors import InputError

AHEAD = 3  # blocks predicted from each clip's context
STEPS, BATCH, KNOWN_BATCH, WARMUP_STEPS = 500, 32, 1000, 10
DEFAULT_RATE = 1e-4
NEAR_WEIGHT, COVER_WEIGHT = 0.6, 0.3


class Clips:
    """Every run of C + AHEAD frames in some episodes. Before its first frame, an episode is held still."""

    def __init__(self, episodes: Sequence[tuple[Tensor, Tensor]], context: int, device: torch.device) -> None:
        self._episodes, self._context, self._device = episodes, context, device
        self._starts = [
            (index, row)
            for index, (_, blocks) in enumerate(episodes)
            for row in range(len(blocks) - AHEAD + 1)
        ]

    def __len__(self) -> int:
        return len(self._starts)

    def motion(self) -> np.ndarray:
        """Each clip's least squared change of pixels in a predicted block, and never 0."""
        changes = [
            frames.float().diff(dim=0).square().mean((1, 2, 3)).numpy() for frames, _ in self._episodes
        ]
        return (
            np.array([changes[index][row : row + AHEAD].min() for index, row in self._starts], float) + 1e-6
        )

    def __getitem__(self, picks: np.ndarray) -> tuple[Tensor, Tensor]:
        frames, blocks = [], []
        for index, start in (self._starts[pick] for pick in picks):
            rows = torch.arange(start - self._context + 1, start + AHEAD + 1)
            frames.append(self._episodes[index][0][rows.clamp(min=0)])
            blocks.append(self._episodes[index][1][rows[:-1].clamp(min=0)] * (rows[:-1, None] >= 0))
        return torch.stack(frames).to(self._device), torch.stack(blocks).to(self._device)


def adaptable(model: Any) -> tuple[list[Tensor], float]:
    """The weights to tune and their rate: those that the model names, or else all of them."""
    if not (isinstance(model, nn.Module) and (weights := list[Tensor](model.parameters()))):
        raise InputError("adapt=True tunes weights, so the world model must be a torch module with some.")
    return getattr(model, "adaptable", lambda: None)() or (weights, DEFAULT_RATE)


def tuned_copy(model: Any, clips: Clips, known: Tensor, rng: np.random.Generator) -> Any:
    """A copy of `model` whose latents the original predicts, and which lie among the `known` ones."""
    tuned = copy.deepcopy(model).requires_grad_(True)
    weights, rate = adaptable(tuned)
    optimiser = torch.optim.Adam(weights)
    motion = clips.motion()  # a lost agent spends most of its time stuck, which teaches little
    for step in range(STEPS):
        frames, blocks = clips[rng.choice(len(clips), BATCH, p=motion / motion.sum())]
        latents = tuned.encode(frames)
        sample = known[rng.integers(len(known), size=KNOWN_BATCH)].to(latents.device)
        gaps = torch.cdist(latents.flatten(0, 1), sample).square() / latents.shape[-1]
        # Prediction alone is met by a collapse, and leaves open where in the latent space the frames belong.
        placement = NEAR_WEIGHT * gaps.amin(1).mean() + COVER_WEIGHT * gaps.amin(0).mean()
        optimiser.zero_grad()
        (_prediction_error(model, latents, blocks) + placement).backward(inputs=weights)
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.param_groups[0]["lr"] = rate * min(1, (step + 1) / WARMUP_STEPS, 2 * (1 - step / STEPS))
        optimiser.step()
    optimiser.zero_grad()
    return tuned


@torch.no_grad()
def unexplained(model: WorldModel, encoder: Any, clips: Clips) -> float:
    """The predictor's error as a share of the latent's own change, which a collapse cannot lower."""
    error = change = 0.0
    for picks in np.split(np.arange(len(clips)), range(BATCH, len(clips), BATCH)):
        frames, blocks = clips[picks]
        latents = encoder.encode(frames)
        error += len(picks) * _prediction_error(model, latents, blocks).item()
        change += len(picks) * _mean_size(latents[:, -AHEAD:] - latents[:, -AHEAD - 1, None]).item()
    return error / change if change else float("inf")


def _prediction_error(model: WorldModel, latents: Tensor, blocks: Tensor) -> Tensor:
    path = model.rollout(latents[:, :-AHEAD], blocks[:, :-AHEAD], blocks[:, None, -AHEAD:])
    return _mean_size(path[:, 0] - latents[:, -AHEAD:])


def _mean_size(differences: Tensor) -> Tensor:
    """Not squared, so that the few clips that no encoder can explain do not sway it."""
    return differences.flatten(1).norm(dim=1).mean() / differences[0].numel() ** 0.5
