"""The compact model's encoders. Both find keypoints with a spatial softmax over heatmaps."""

import torch
from torch import Tensor, nn

from tempo_agents.networks import mlp
from tempo_agents.world_models.compact.config import CompactConfig

DETAIL = 0.1  # the spread of a keypoint's values in a latent, so that the core decides distances
CORE_WIDTH = 256


class CoreHead(nn.Module):
    """A few learned values that sum up the keypoints, and then the keypoints, which are more precise."""

    def __init__(self, features: int, core: int) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(features, affine=False, eps=1e-6, momentum=0.02)
        # Fresh cores vary about as little as the usual eps, and training would shrink them to below it.
        self.core = nn.Sequential(
            *mlp(features, CORE_WIDTH, core), nn.BatchNorm1d(core, affine=False, eps=1e-12, momentum=0.02)
        )

    def forward(self, features: Tensor) -> Tensor:
        features = self.standardise(features)
        return torch.cat([self.core(features), DETAIL * features], 1)


def latent_head(config: CompactConfig, features: int) -> nn.Module:
    """As in LeWM's projector: without the batch norm, fresh latents are so alike that they collapse."""
    if config.core:
        return CoreHead(features, config.core)
    return nn.Sequential(
        nn.Linear(features, config.hidden),
        nn.BatchNorm1d(config.hidden),
        nn.SiLU(),
        mlp(config.hidden, config.hidden, config.latent_dim)[2:],
    )


class KeypointEncoder(nn.Module):
    """Two convolutions, and the place of each heatmap's peak. It reads where things are, and nothing else."""

    grid: Tensor
    scenery: Tensor | None
    values_a_keypoint = 2

    def __init__(self, config: CompactConfig, with_head: bool = True) -> None:
        super().__init__()
        self.noise = 0.0  # on the keypoints, while training
        self.heatmaps, side = self._heatmaps(config)
        size = config.image_size
        self.register_buffer("scenery", torch.zeros(size, size, 3) if config.subtract_scenery else None)
        axis = torch.linspace(-1, 1, side)
        self.register_buffer("grid", torch.cartesian_prod(axis, axis), persistent=False)
        if with_head:
            self.head = latent_head(config, self.values_a_keypoint * config.keypoints)

    def forward(self, frames: Tensor) -> Tensor:
        return self.head(self.features(frames, self.noise))

    def features(self, frames: Tensor, noise: float) -> Tensor:
        pixels = (frames.float() if self.scenery is None else frames - self.scenery).permute(0, 3, 1, 2)
        pixels = pixels - pixels.mean((1, 2, 3), keepdim=True)
        pixels = pixels / (pixels.square().mean((1, 2, 3), keepdim=True).sqrt() + 1)
        heat = self.heatmaps(pixels).flatten(2)
        attention = heat.softmax(-1)
        keypoints = (attention @ self.grid).flatten(1)
        if self.training and noise:  # drawn on the CPU, so that a seed means the same on every device
            keypoints = keypoints + noise * torch.randn(keypoints.shape).to(keypoints)
        return self._features(keypoints, heat, attention)

    def _heatmaps(self, config: CompactConfig) -> tuple[nn.Sequential, int]:
        """The convolutions, and the side of what they give."""
        return nn.Sequential(
            nn.Conv2d(3, config.channels, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(config.channels, config.keypoints, 3, padding=1),
        ), config.image_size // 2

    def _features(self, keypoints: Tensor, heat: Tensor, attention: Tensor) -> Tensor:
        return keypoints


class DeepKeypointEncoder(KeypointEncoder):
    """Three convolutions, and the height of each peak as well, so that it can tell an open gripper too."""

    values_a_keypoint = 3

    def _heatmaps(self, config: CompactConfig) -> tuple[nn.Sequential, int]:
        wide, stride = 2 * config.channels, 2 if config.image_size > 32 else 1
        return nn.Sequential(
            nn.Conv2d(3, config.channels, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(config.channels, wide, 3, stride=stride, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(wide, config.keypoints, 3, padding=1),
        ), -(-(config.image_size // 2) // stride)

    def _features(self, keypoints: Tensor, heat: Tensor, attention: Tensor) -> Tensor:
        return torch.cat([keypoints, 0.1 * (heat * attention).sum(-1)], dim=1)


ENCODERS = {"keypoints": KeypointEncoder, "deep": DeepKeypointEncoder}
