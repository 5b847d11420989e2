"""The compact encoder for several cameras and proprioception."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from tempo_agents.networks import mlp
from tempo_agents.world_models.compact.config import CompactConfig
from tempo_agents.world_models.compact.encoders import ENCODERS, latent_head
from tempo_datasets.errors import InputError
from tempo_datasets.sensors import CELLS, LEVELS, TILE, tiles_across

VALUE_SCALE = 4  # takes a value's recorded range, the middle half of its levels, to about -1 to 1


class TiledEncoder(nn.Module):
    """Keypoints from each camera's tile, joined with the proprioceptive values.

    A goal may be the first camera's image alone. A second head gives its latent, and learns to agree with
    the head that sees everything.
    """

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        self.noise, self._values = 0.0, config.proprio
        self._across = tiles_across(config.cameras, config.proprio)
        if (side := config.image_size // self._across) % CELLS or TILE % side:
            raise InputError(f"With several sensors the image size must be 16, 32, 64 or {TILE}, got {side}.")
        one = replace(config, image_size=side)
        kind = ENCODERS[config.encoder]
        self.cameras: Any = nn.ModuleList(kind(one, with_head=False) for _ in range(config.cameras))
        width = kind.values_a_keypoint * config.keypoints
        self.head = latent_head(config, config.cameras * width + config.proprio)
        self.first_alone = mlp(width, config.hidden, config.latent_dim)

    def forward(self, frames: Tensor) -> Tensor:
        tiles = self.tiles(frames)
        features = [
            camera.features(tile, self.noise) for camera, tile in zip(self.cameras, tiles, strict=False)
        ]
        if self._values:
            step = tiles[0].shape[1] // CELLS
            cells = tiles[len(self.cameras)][:, ::step, ::step].flatten(1, 2)[:, : self._values].float()
            features.append(VALUE_SCALE * ((256 * cells[..., 0] + cells[..., 1]) / LEVELS - 0.5))
        whole = self.head(torch.cat(features, 1))
        if self.training:
            return whole
        known = torch.stack(tiles[1:], 1).flatten(1).bool().any(1, keepdim=True)
        return torch.where(known, whole, self.first_alone(features[0]))

    def lone_image_error(self, frames: Tensor, latents: Tensor) -> Tensor:
        """How far the latents that the first camera alone gives are from the true ones."""
        with torch.no_grad():
            features = self.cameras[0].features(self.tiles(frames)[0], 0.0)
        return nn.functional.mse_loss(self.first_alone(features), latents.detach())

    def tiles(self, frames: Tensor) -> list[Tensor]:
        """Views of `(..., H, W, 3)` frames, row by row."""
        return [tile for row in frames.chunk(self._across, -3) for tile in row.chunk(self._across, -2)]
