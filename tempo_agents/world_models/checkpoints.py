"""A model's folder: `config.json` and `model.safetensors`, written atomically and read strictly."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from tempo_agents.world_models.compact import CompactConfig, CompactWorldModel
from tempo_agents.world_models.full import FullConfig, FullWorldModel
from tempo_agents.world_models.patch import PatchConfig, PatchWorldModel
from tempo_agents.world_models.protocol import WorldModel, weights_hash
from tempo_datasets.errors import InputError, require_choice
from tempo_datasets.files import FolderKind, read_record, write_json

FORMAT, FORMAT_VERSION = "tempo-agents model", 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"
MODEL_FOLDER = FolderKind(CONFIG, FORMAT, (WEIGHTS, "tensorboard"))
SIZES: dict[str, Any] = {
    "compact": (CompactWorldModel, CompactConfig),
    "full": (FullWorldModel, FullConfig),
    "patch": (PatchWorldModel, PatchConfig),
}
BuiltIn = CompactWorldModel | FullWorldModel | PatchWorldModel


def write_folder(folder: Path, config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Fill a new folder. Callers make it under `atomic`."""
    weights = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    folder.mkdir(exist_ok=True)
    (folder / WEIGHTS).write_bytes(weights)
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": version("tempo-agents")}
    write_json(folder / CONFIG, {**header, "weights_sha256": hashlib.sha256(weights).hexdigest(), **config})


def read_folder(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    config = read_record(folder / CONFIG, FORMAT, FORMAT_VERSION)
    weights = (folder / WEIGHTS).read_bytes() if (folder / WEIGHTS).is_file() else b""
    if hashlib.sha256(weights).hexdigest() != config.get("weights_sha256"):
        raise InputError(
            f"{folder / WEIGHTS} is missing, truncated or changed: it does not match the hash in {CONFIG}. "
            "Copy or train it again."
        )
    return config, safetensors.torch.load(weights)


@contextmanager
def strictly(folder: Path) -> Iterator[None]:
    """Turns what a hand-edited config causes while a model is built into an error that names the file."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{folder / CONFIG} does not describe the weights beside it ({error!r}). Restore the original."
        ) from error


def prefixed(prefix: str, module: nn.Module) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in module.state_dict().items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {name.removeprefix(start): one for name, one in tensors.items() if name.startswith(start)}


def load_prefixed(prefix: str, module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    module.load_state_dict(under(prefix, tensors))


def size_of(model: WorldModel) -> str:
    """A subclass may compute anything, so it counts as custom."""
    return next((size for size, (kind, _) in SIZES.items() if type(model) is kind), "custom")


def pack_world_model(model: WorldModel) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Someone's own model is recorded by its hash alone: a config never names code to run."""
    record: dict[str, Any] = {"size": size_of(model), "sha256": weights_hash(model)}
    if record["size"] == "custom":
        return record, {}
    assert isinstance(model, BuiltIn)
    record |= {"config": asdict(model.config), "context_length": model.context_length}
    return record, prefixed("world_model", model)


def unpack_world_model(
    record: Mapping[str, Any], tensors: Mapping[str, Tensor], given: WorldModel | None
) -> WorldModel:
    require_choice("world model size", record["size"], [*SIZES, "custom"])
    if given is not None:
        if record["sha256"] not in (None, weights_hash(given)):
            raise InputError(
                "world_model has other weights than this agent was saved with, and a temporal distance holds "
                "for one latent space only. Load the original weights, or use TempoAgent.fit."
            )
        return given
    if record["size"] == "custom":
        raise InputError("This agent was saved with a world model of your own. Pass it as world_model=.")
    kind, config = SIZES[record["size"]]
    model = kind(config(**record["config"]))
    model.context_length = record.get("context_length", model.context_length)
    load_prefixed("world_model", model, tensors)
    return model.eval()
