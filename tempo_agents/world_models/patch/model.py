"""Our patch-token model: a PreJEPA of a frozen encoder and a small predictor, or the encoder alone."""

import warnings
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from tempo_agents.world_models.patch.backbone import PooledBackbone, locate
from tempo_agents.world_models.patch.prejepa import PreJepaWorldModel
from tempo_datasets.errors import InputError, require_whole

ACTION_CHANNELS, HEAD_WIDTH = 10, 32


@dataclass(frozen=True)
class PatchConfig:
    """The frozen encoder of a patch-token model, and the sizes of its predictor."""

    encoder: str
    encoder_revision: str | None
    encoder_sha256: str
    action_dim: int = 0  # with none, there is no predictor
    image_size: int = 224
    grid: int = 4
    action_block: int = 5
    context_length: int = 1
    width: int = 96
    depth: int = 2

    def __post_init__(self) -> None:
        require_whole(0, action_dim=self.action_dim)
        require_whole(
            1,
            **{
                name: size
                for name, size in asdict(self).items()
                if not name.startswith(("encoder", "action_dim"))
            },
        )

    @classmethod
    def of(cls, encoder: str, **fields: Any) -> Self:
        """For an encoder's name on the Hub, or its folder."""
        return cls(*locate(encoder)[1:], **fields)


class PatchWorldModel(PreJepaWorldModel):
    """A frozen pretrained encoder, such as DINOv2, with a small predictor of its patch tokens."""

    def __init__(self, config: PatchConfig) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "ale-py not found")
            from stable_worldmodel.wm.prejepa import PreJEPA, module

        found = locate(config.encoder, config.encoder_revision)
        if found.sha256 != config.encoder_sha256:
            raise InputError(
                f"{config.encoder} has other weights than this model was made with. Restore them."
            )
        backbone, predictor, extra = PooledBackbone(found.folder, config.grid), None, nn.ModuleDict()
        if config.image_size < config.grid * backbone.patch_size:
            raise InputError(
                f"A grid of {config.grid} needs frames of {config.grid * backbone.patch_size} px or more."
            )
        if config.action_dim:
            extra["action"] = module.Embedder(
                in_chans=config.action_block * config.action_dim, emb_dim=ACTION_CHANNELS
            )
            core = module.CausalPredictor(
                num_patches=config.grid**2,
                num_frames=config.context_length,
                dim=config.width,
                depth=config.depth,
                heads=max(1, config.width // HEAD_WIDTH),
                dim_head=HEAD_WIDTH,
                mlp_dim=2 * config.width,
            )
            predictor = NarrowPredictor(core, backbone.width, config.width)
        super().__init__(
            PreJEPA(backbone, predictor, extra, history_size=config.context_length),
            [0.0] * config.action_dim,
            [1.0] * config.action_dim,
            image_size=config.image_size,
            action_block=config.action_block,
        )
        self.config = config
        # Without the predictor's weights, so that training and fitting share their latents.
        self.encoder_key = [config.encoder_sha256, config.image_size, config.grid]
        # The encoder is not among the tensors, and their hash must still tell one from another.
        self.register_buffer(
            "encoder_sha256", torch.tensor(list(bytes.fromhex(found.sha256)), dtype=torch.uint8)
        )


class NarrowPredictor(nn.Module):
    """Predicts each token's change, with a transformer that is narrower than the tokens."""

    centre: Tensor  # the mean token of each patch; most of a frame never changes
    spread: Tensor

    def __init__(self, core: Any, token_width: int, width: int) -> None:
        super().__init__()
        self.core, self.num_patches = core, core.num_patches
        self.read, self.steer = nn.Linear(token_width, width), nn.Linear(ACTION_CHANNELS, width)
        self.write = nn.Linear(width, token_width)
        self.register_buffer("centre", torch.zeros(core.num_patches, token_width))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, joined: Tensor) -> Tensor:
        tokens, moves = joined.split([self.centre.shape[1], ACTION_CHANNELS], dim=-1)
        centred = (tokens.unflatten(1, (-1, self.num_patches)) - self.centre).flatten(1, 2) / self.spread
        change = self.write(self.core(self.read(centred) + self.steer(moves)))
        return torch.cat([tokens + self.spread * change, moves], dim=-1)
