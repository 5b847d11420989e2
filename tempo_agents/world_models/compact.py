"""A world model small enough to train on two CPU cores."""

from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn

from tempo_agents.world_models.protocol import shrunk
from tempo_agents.world_models.scaled import ScaledModel
from tempo_datasets.errors import require_whole


@dataclass(frozen=True)
class CompactConfig:
    action_dim: int
    image_size: int = 32
    channels: int = 16
    keypoints: int = 16
    latent_dim: int = 32
    hidden: int = 128
    context_length: int = 3
    action_block: int = 5
    predictor_width: int = 128
    subtract_scenery: bool = False

    def __post_init__(self) -> None:
        require_whole(1, **{name: size for name, size in asdict(self).items() if name != "subtract_scenery"})


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, outputs)
    )


class KeypointEncoder(nn.Module):
    """Reads where things are, not how bright or sharp they look, which is what lets it survive shifts."""

    grid: Tensor
    scenery: Tensor | None

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        self.noise = 0.0  # on the keypoints, while training
        self.heatmaps = nn.Sequential(
            nn.Conv2d(3, config.channels, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(config.channels, config.keypoints, 3, padding=1),
        )
        size = config.image_size
        self.register_buffer("scenery", torch.zeros(size, size, 3) if config.subtract_scenery else None)
        axis = torch.linspace(-1, 1, config.image_size // 2)
        self.register_buffer("grid", torch.cartesian_prod(axis, axis), persistent=False)
        # As in LeWM's projector: without the batch norm, fresh latents are so alike that they collapse.
        self.head = nn.Sequential(
            nn.Linear(2 * config.keypoints, config.hidden),
            nn.BatchNorm1d(config.hidden),
            nn.SiLU(),
            _mlp(config.hidden, config.hidden, config.latent_dim)[2:],
        )

    def forward(self, frames: Tensor) -> Tensor:
        pixels = (frames.float() if self.scenery is None else frames - self.scenery).permute(0, 3, 1, 2)
        pixels = pixels - pixels.mean((1, 2, 3), keepdim=True)
        pixels = pixels / (pixels.square().mean((1, 2, 3), keepdim=True).sqrt() + 1)
        attention = self.heatmaps(pixels).flatten(2).softmax(-1)
        keypoints = (attention @ self.grid).flatten(1)
        if self.training and self.noise:
            keypoints = keypoints + self.noise * torch.randn_like(keypoints)
        return self.head(keypoints)


class CompactWorldModel(ScaledModel):
    def __init__(self, config: CompactConfig) -> None:
        super().__init__(config.action_dim, config.action_block, config.context_length)
        self.config = config
        block_width = config.action_block * config.action_dim
        self.encoder = KeypointEncoder(config)
        self.predictor = _mlp(
            config.context_length * (config.latent_dim + block_width),
            config.predictor_width,
            config.latent_dim,
        )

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
