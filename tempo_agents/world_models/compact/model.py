"""A world model small enough to train on two CPU cores."""

from typing import Any

import torch
from torch import Tensor

from tempo_agents.networks import mlp
from tempo_agents.world_models.compact.config import CompactConfig
from tempo_agents.world_models.compact.encoders import ENCODERS
from tempo_agents.world_models.compact.tiled import TiledEncoder
from tempo_agents.world_models.layers import ActionHead
from tempo_agents.world_models.protocol import shrunk
from tempo_agents.world_models.scaled import ScaledModel
from tempo_datasets.sensors import Sensors

KEYPOINT_RATE = 3e-3


class CompactWorldModel(ScaledModel):
    """A keypoint encoder on small frames, and an MLP that predicts the latent's change over one block."""

    sensors: Sensors | None = None  # of its training data, whose scale any other data must be put on

    def __init__(self, config: CompactConfig) -> None:
        super().__init__(config.action_dim, config.action_block, config.context_length)
        self.config, self.image_size, self.core = config, config.image_size, config.core or None
        block_width = config.action_block * config.action_dim * (config.choices or 1)
        self.tiled = config.cameras > 1 or config.proprio > 0
        self.encoder: Any = TiledEncoder(config) if self.tiled else ENCODERS[config.encoder](config)
        self.predictor = mlp(
            config.context_length * (config.latent_dim + block_width),
            config.predictor_width,
            config.latent_dim,
        )
        if config.action_head:
            self.action_head = ActionHead(config.latent_dim, config.action_head, block_width)

    @property
    def cameras(self) -> list[Any]:
        """Each camera's keypoint encoder."""
        return list(self.encoder.cameras) if self.tiled else [self.encoder]

    def adaptable(self) -> tuple[list[Tensor], float]:
        """The weights that `adapt` tunes, and their rate: a shift changes how keypoints are found."""
        return [weight for camera in self.cameras for weight in camera.heatmaps.parameters()], KEYPOINT_RATE

    def pictures(self, frames: Tensor) -> list[Tensor]:
        """Views of each camera's part of the frames."""
        return self.encoder.tiles(frames)[: self.config.cameras] if self.tiled else [frames]

    def standardise(self, blocks: Tensor) -> Tensor:
        """Action blocks as the predictor reads them. Choices have no order, so they are one-hot."""
        scaled = super().standardise(blocks)
        if not self.config.choices:
            return scaled
        options = torch.arange(self.config.choices, device=blocks.device)
        return (scaled.round()[..., None] == options).flatten(-2).float() - 1 / self.config.choices

    def encode(self, frames: Tensor) -> Tensor:
        size = self.config.image_size
        return self.encoder(shrunk(frames, size).reshape(-1, size, size, 3)).reshape(*frames.shape[:-3], -1)

    def predict(self, latents: list[Tensor], blocks: list[Tensor]) -> Tensor:
        """The next latent, from the last C latents and the standardised block that follows each."""
        return latents[-1] + self.predictor(torch.cat([*latents, *blocks], dim=-1))

    def rollout(self, latents: Tensor, past_actions: Tensor, candidates: Tensor) -> Tensor:
        samples, context = candidates.shape[1], self.context_length
        path = list(latents[:, None].expand(-1, samples, -1, -1).unbind(2))
        blocks = list(self.standardise(past_actions)[:, None].expand(-1, samples, -1, -1).unbind(2))
        for block in self.standardise(candidates).unbind(2):
            blocks.append(block)
            path.append(self.predict(path[-context:], blocks[-context:]))
        return torch.stack(path[context:], dim=2)
