"""A model with stable-worldmodel's `encode` and `rollout`, behind our two calls."""

import copy
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from tempo_agents.world_models.full.vit import imagenet_pixels
from tempo_agents.world_models.large import LargeModel
from tempo_agents.world_models.protocol import shrunk
from tempo_datasets.errors import InputError


def is_main_branch() -> bool:
    """Whether stable-worldmodel is its git main. Installed by uv, its wheel has an empty `planning` too."""
    return getattr(find_spec("stable_worldmodel.planning"), "origin", None) is not None


class SwmWorldModel(LargeModel):
    """A world model made of one with stable-worldmodel's `encode` and `rollout`.

    That model must read ImageNet-normalised `pixels` alone, and give one vector a frame as `emb`.

    Args:
        action_mean: The mean of the scaler that it was trained with, a number for each axis of the action.
        action_std: That scaler's standard deviations.
    """

    def __init__(
        self,
        model: Any,
        action_mean: Sequence[float],
        action_std: Sequence[float],
        *,
        image_size: int = 224,
        context_length: int = 3,
        action_block: int = 5,
    ) -> None:
        super().__init__(len(action_mean), action_block, context_length)
        if not all(hasattr(model, call) for call in ("encode", "rollout")):
            raise InputError(f"A {type(model).__name__} lacks stable-worldmodel's encode and rollout.")
        self.model, self.image_size = model, image_size
        self.set_scaler(action_mean, action_std)
        # Their main branch takes past actions apart. The PyPI wheel takes them ahead of the candidates.
        self._history_apart = is_main_branch()

    def encode(self, frames: Tensor) -> Tensor:
        pixels = imagenet_pixels(shrunk(frames, self.image_size))
        latents = self.model.encode({"pixels": pixels.reshape(-1, 1, *pixels.shape[-3:])})["emb"]
        return latents.reshape(*frames.shape[:-3], *latents.shape[2:])

    def rollout(self, latents: Tensor, past_actions: Tensor, candidates: Tensor) -> Tensor:
        batch, samples, horizon, _ = candidates.shape
        past = past_actions[:, None].expand(-1, samples, -1, -1)
        past, future = self.standardise(past), self.standardise(candidates)
        # Their rollout starts from frames, so it gets empty ones and an encoder that knows the answer.
        model = copy.copy(getattr(self.model, "_orig_mod", self.model))  # a compiled one passes writes on
        model.encode = lambda info: {**info, "emb": latents}
        info = {"pixels": latents.new_empty(batch, samples, latents.shape[1], 3, 0, 0)}
        if self._history_apart:
            path = model.rollout({**info, "action_history": past}, future)
        else:
            path = model.rollout(info, torch.cat([past, future], dim=2))
        return path["predicted_emb"][:, :, -horizon:]
