"""The paper's world model: LeWM's and PLDM's architecture, with the published weights' tensor names."""

import warnings
from dataclasses import asdict, dataclass
from types import ModuleType

import torch
from torch import Tensor, nn

from tempo_agents.world_models.compact.config import CompactConfig
from tempo_agents.world_models.compact.encoders import KeypointEncoder
from tempo_agents.world_models.compact.model import KEYPOINT_RATE
from tempo_agents.world_models.full.folded import FoldedPredictor
from tempo_agents.world_models.full.vit import HEAD_WIDTH, VisionTransformer, imagenet_pixels
from tempo_agents.world_models.large import LargeModel
from tempo_agents.world_models.layers import ActionHead
from tempo_agents.world_models.protocol import shrunk
from tempo_datasets.errors import InputError, require_between, require_choice, require_whole

ENCODERS = ("vit", "compact")
NORMS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm, "none": None}


@dataclass(frozen=True)
class FullConfig:
    """The sizes of a full-size world model. The defaults are the published models'."""

    action_dim: int
    action_block: int = 5
    encoder: str = "vit"  # or the compact model's keypoints, on which a CPU can train the predictor
    image_size: int = 224
    patch_size: int = 14
    encoder_width: int = 192
    encoder_depth: int = 12
    latent_dim: int = 192
    projector_width: int = 2048
    projector_norm: str = "batch"
    action_channels: int = 10
    context_length: int = 3
    predictor_width: int = 192
    depth: int = 6
    heads: int = 16
    head_width: int = 64
    mlp_width: int = 2048
    dropout: float = 0.1
    action_head: int = 0  # the width of lewm-idm's head, or 0 for none

    def __post_init__(self) -> None:
        sizes = asdict(self)
        require_choice("encoder", sizes.pop("encoder"), ENCODERS)
        require_choice("projector norm", sizes.pop("projector_norm"), NORMS)
        require_between(0, 1, dropout=sizes.pop("dropout"))
        require_whole(0, action_head=sizes.pop("action_head"))
        require_whole(1, **sizes)
        if self.encoder_width % HEAD_WIDTH:
            raise InputError(f"encoder_width must be a multiple of {HEAD_WIDTH}, got {self.encoder_width}.")


def swm_modules() -> ModuleType:
    """Imported on use, since it takes seconds and a compact agent does without."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "ale-py not found")
        from stable_worldmodel.wm.lewm import module
    return module


class FullWorldModel(LargeModel):
    """The paper's world model: a vision transformer, and a causal transformer that predicts its latents.

    `context_length` may be lowered, to plan from fewer real frames. Predictions then fill the window.
    """

    def __init__(self, config: FullConfig) -> None:
        super().__init__(config.action_dim, config.action_block, config.context_length)
        swm, latent, block_width = swm_modules(), config.latent_dim, config.action_block * config.action_dim
        self.config, self.image_size = config, config.image_size
        self.encoder: nn.Module
        if config.encoder == "vit":
            features = config.encoder_width
            self.encoder = VisionTransformer(
                config.image_size, config.patch_size, features, config.encoder_depth
            )
        else:
            compact = CompactConfig(config.action_dim, config.image_size)
            features, self.encoder = 2 * compact.keypoints, KeypointEncoder(compact)
            self.encoder.head = nn.Sequential()
        norm = NORMS[config.projector_norm]
        self.projector = swm.MLP(features, config.projector_width, latent, norm)
        self.action_encoder = swm.Embedder(block_width, config.action_channels, latent)
        self.predictor = swm.Predictor(
            num_frames=config.context_length,
            depth=config.depth,
            heads=config.heads,
            mlp_dim=config.mlp_width,
            input_dim=latent,
            hidden_dim=config.predictor_width,
            dim_head=config.head_width,
            dropout=config.dropout,
        )
        self.pred_proj = swm.MLP(latent, config.projector_width, latent, norm)
        if config.action_head:
            self.action_head = ActionHead(latent, config.action_head, block_width)
        self._folded = FoldedPredictor()

    def adaptable(self) -> tuple[list[Tensor], float] | None:
        """The weights that `adapt` tunes, and their rate. None leaves all of a ViT to the default rate."""
        if not isinstance(self.encoder, KeypointEncoder):
            return None
        return list(self.encoder.heatmaps.parameters()), KEYPOINT_RATE

    def features(self, frames: Tensor) -> Tensor:
        """What the projector reads, for `(N, H, W, 3)` frames. No frame sways another's."""
        frames = shrunk(frames, self.config.image_size)
        return self.encoder(imagenet_pixels(frames) if self.config.encoder == "vit" else frames)

    def encode(self, frames: Tensor) -> Tensor:
        latents = self.projector(self.features(frames.reshape(-1, *frames.shape[-3:])))
        return latents.reshape(*frames.shape[:-3], -1)

    def embed(self, blocks: Tensor) -> Tensor:
        """`(N, T, A)` action blocks, in the env's units, to `(N, T, D)`."""
        return self.action_encoder(self.standardise(blocks))

    def predict(self, latents: Tensor, actions: Tensor) -> Tensor:
        """The latent after each of `(N, T, D)` latents, given the embedded action that leaves each."""
        return self.pred_proj(self.predictor(latents, actions).flatten(0, 1)).unflatten(0, latents.shape[:2])

    def rollout(self, latents: Tensor, past_actions: Tensor, candidates: Tensor) -> Tensor:
        if self.training or torch.is_grad_enabled():
            return self._plain_rollout(latents, past_actions, candidates)
        blocks = torch.cat(
            [past_actions.transpose(0, 1).flatten(0, 1), candidates.movedim(2, 0).flatten(0, 2)]
        )
        actions = self.embed(blocks[None])[0]
        return self._folded.rollout(self.predictor, self.pred_proj, latents, actions, candidates.shape[1])

    def _plain_rollout(self, latents: Tensor, past_actions: Tensor, candidates: Tensor) -> Tensor:
        """Slower, but it has gradients."""
        samples, seen = candidates.shape[1], latents.shape[1]
        path = latents.repeat_interleave(samples, 0)
        actions = self.embed(
            torch.cat([past_actions.repeat_interleave(samples, 0), candidates.flatten(0, 1)], 1)
        )
        for end in range(seen, actions.shape[1] + 1):
            window = slice(max(0, end - self.config.context_length), end)
            path = torch.cat([path, self.predict(path[:, window], actions[:, window])[:, -1:]], 1)
        return path[:, seen:].unflatten(0, (-1, samples))
