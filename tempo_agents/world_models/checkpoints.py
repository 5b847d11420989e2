"""A model's folder: `config.json` and `model.safetensors`, written atomically and read strictly."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from tempo_agents.networks import halved
from tempo_agents.world_models.protocol import WorldModel, weights_hash
from tempo_agents.world_models.registry import CUSTOM, KINDS, extends_a_kind, size_of
from tempo_datasets.errors import InputError, require_choice
from tempo_datasets.files import FolderKind, read_record, write_json

FORMAT, FORMAT_VERSION = "tempo-agents model", 3
CONFIG, WEIGHTS = "config.json", "model.safetensors"
MODEL_FOLDER = FolderKind(CONFIG, FORMAT, (WEIGHTS, "tensorboard/*events.out.tfevents.*"))


def write_folder(folder: Path, config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Fill a new folder. Callers make it under `atomic`."""
    weights = safetensors.torch.save(
        {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    )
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
    return {f"{prefix}.{name}": tensor for name, tensor in halved(module).items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {name.removeprefix(start): one for name, one in tensors.items() if name.startswith(start)}


def load_prefixed(prefix: str, module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    module.load_state_dict(under(prefix, tensors))


def pack_world_model(model: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A model's record and its tensors. Someone's own class is never named, since a config runs no code."""
    record: dict[str, Any] = {"size": size_of(model), "sha256": weights_hash(model)}
    if record["size"] != CUSTOM:
        record |= {"config": asdict(model.config), "context_length": model.context_length}
    return record, prefixed("world_model", model) if extends_a_kind(model) else {}


def unpack_world_model(record: Mapping[str, Any], tensors: Mapping[str, Tensor], given: Any) -> WorldModel:
    """The model of a folder. A subclass of ours must be `given`, and a copy of it gets the saved weights."""
    require_choice("world model size", record["size"], [*KINDS, CUSTOM])
    if given is None:
        if record["size"] == CUSTOM:
            raise InputError("This agent was saved with a world model of your own. Pass it as world_model=.")
        kind = KINDS[record["size"]]
        model = kind.model(kind.config(**record["config"]))
        model.context_length = record.get("context_length", model.context_length)
    elif record["sha256"] in (None, weights_hash(given)):
        return given
    elif record["size"] == CUSTOM and shapes(under("world_model", tensors)) == shapes_of(given) != {}:
        model = copy.deepcopy(given)
    else:
        raise InputError(
            "world_model has other weights than this agent was saved with, and a temporal distance holds "
            "for one latent space only. Load the original weights, or use TempoAgent.fit."
        )
    load_prefixed("world_model", model, tensors)
    return model.eval()


def shapes(tensors: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def shapes_of(module: object) -> dict[str, tuple[int, ...]]:
    return shapes(module.state_dict()) if isinstance(module, nn.Module) else {}
