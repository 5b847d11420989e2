"""Reading the LeWM and PLDM checkpoints that stable-worldmodel saves. Nothing that they name is run."""

import json
import math
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tempo_agents.world_models.full.model import FullConfig, FullWorldModel
from tempo_datasets.errors import InputError

# From the tensor names of transformers 5 to those of transformers 4.
RENAMES = {
    r"^encoder\.layers\.": "encoder.encoder.layer.",
    r"\.attention\.q_proj\.": ".attention.attention.query.",
    r"\.attention\.k_proj\.": ".attention.attention.key.",
    r"\.attention\.v_proj\.": ".attention.attention.value.",
    r"\.attention\.o_proj\.": ".attention.output.dense.",
    r"\.mlp\.fc1\.": ".intermediate.dense.",
    r"\.mlp\.fc2\.": ".output.dense.",
}
TRAINERS_KEYS = ("state_dict", "model_state_dict", "model", "module")
LANDMARK = "predictor.pos_embedding"  # a tensor that every such model has
ACTION_BLOCK = FullConfig.action_block


def find_weights(path: Path) -> Path:
    """The `.pt` file that `path` is or holds."""
    found = [path] if path.is_file() else sorted(path.glob("*.pt"))
    if len(found) > 1:
        raise InputError(f"{path} holds {len(found)} checkpoints. Name one of them, as in {found[-1]}.")
    return found[0]


def read_checkpoint(weights: Path) -> FullWorldModel:
    """The model in a `.pt` file with a `config.json` beside it. It has no action scaler yet."""
    config = weights.with_name("config.json")
    try:
        described = json.loads(config.read_bytes())
        described = described.get("model", described)  # some scripts save the whole training config
        kind, predictor = described["_target_"].rpartition(".")[2], described["predictor"]
        heads = predictor["heads"]
        activations = [
            (described.get(part) or {}).get("act_fn", "GELU") for part in ("projector", "pred_proj")
        ]
    except (OSError, ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(
            f"{config} is missing or does not describe a model ({error!r}). "
            "Save the checkpoint with stable-worldmodel's save_pretrained, and give that its config."
        ) from error
    if kind not in ("LeWM", "PLDM", "JEPA"):
        raise InputError(f"{config} describes a {kind}, not a LeWM or a PLDM. Wrap it in SwmWorldModel.")
    if not all("GELU" in str(one) for one in activations):
        raise InputError(f"{config} gives a projector another act_fn than GELU. Wrap it in SwmWorldModel.")
    return model_from(weights, heads)


def model_from(weights: Path, heads: int = FullConfig.heads) -> FullWorldModel:
    """Every size but the number of heads is read off the tensors, and every tensor must be used."""
    try:
        saved = torch.load(weights, map_location="cpu", weights_only=True)
    except (EOFError, OSError, RuntimeError, KeyError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{weights} is truncated, or is not a plain dict of tensors. Copy it again, or save state_dict()."
        ) from error
    try:
        tensors = {_renamed(name): tensor for name, tensor in _unwrapped(saved).items()}
        with torch.random.fork_rng(devices=[]):
            model = FullWorldModel(_config_of(tensors, heads))
        unknown = torch.full_like(model.action_mean, torch.nan)
        model.load_state_dict({**tensors, "action_mean": unknown, "action_std": unknown})
    except (AttributeError, KeyError, RuntimeError, TypeError, ZeroDivisionError) as error:
        cause = " ".join(repr(error).split())[:300]
        raise InputError(
            f"{weights} lacks LeWM's layout ({cause}). Wrap the model in SwmWorldModel."
        ) from error
    return model.eval()


def _unwrapped(saved: Mapping[str, Any]) -> dict[str, Tensor]:
    """The model's tensors, out of a trainer's dict and the prefixes of Lightning, DDP and torch.compile."""
    while key := next((one for one in TRAINERS_KEYS if isinstance(saved.get(one), Mapping)), None):
        saved = saved[key]
    tensors = {name.replace("_orig_mod.", ""): tensor for name, tensor in saved.items()}
    prefixes = [name.removesuffix(LANDMARK) for name in tensors if name.endswith(LANDMARK)]
    if len(prefixes) > 1:
        raise InputError(
            f"The checkpoint holds several models, under {' and '.join(prefixes)} Save one of them."
        )
    prefix = prefixes[0] if prefixes else ""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _renamed(name: str) -> str:
    for pattern, replacement in RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _config_of(tensors: Mapping[str, Tensor], heads: int) -> FullConfig:
    def shape(name: str) -> Any:
        return tensors[name].shape

    def count(suffix: str) -> int:
        return sum(name.endswith(suffix) for name in tensors)

    encoder_width, _, patch_size, _ = shape("encoder.embeddings.patch_embeddings.projection.weight")
    action_channels, block_width, _ = shape("action_encoder.patch_embed.weight")
    if block_width % ACTION_BLOCK:
        raise InputError(
            f"The checkpoint takes {block_width} action values, which is no block of {ACTION_BLOCK} steps. "
            "Wrap the model in SwmWorldModel."
        )
    _, context_length, latent_dim = shape("predictor.pos_embedding")
    projected, predictor_width = shape("predictor.transformer.layers.0.attn.to_qkv.weight")
    norm = "layer" if "projector.net.1.weight" in tensors else "none"
    return FullConfig(
        action_dim=block_width // ACTION_BLOCK,
        image_size=patch_size * math.isqrt(shape("encoder.embeddings.position_embeddings")[1] - 1),
        patch_size=patch_size,
        encoder_width=encoder_width,
        encoder_depth=count(".layernorm_before.weight"),
        latent_dim=latent_dim,
        projector_width=shape("projector.net.0.weight")[0],
        projector_norm="batch" if "projector.net.1.running_mean" in tensors else norm,
        action_channels=action_channels,
        context_length=context_length,
        predictor_width=predictor_width,
        depth=count(".attn.to_qkv.weight"),
        heads=heads,
        head_width=projected // (3 * heads),
        mlp_width=shape("predictor.transformer.layers.0.mlp.net.1.weight")[0],
    )
