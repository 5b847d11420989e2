"""The checkpoint that lets a killed run go on."""

import pickle
from pathlib import Path
from typing import Any

import torch

from tempo_datasets.errors import InputError, require_version
from tempo_datasets.files import atomic

FORMAT_VERSION = 1


def save_progress(path: Path, state: dict[str, Any]) -> None:
    with atomic(path, overwrite=True) as draft:
        torch.save({"format_version": FORMAT_VERSION, **state}, draft)


def load_progress(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (EOFError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(
            f"The checkpoint {path} is truncated or damaged. Delete it to start again."
        ) from error
    require_version(path, state.get("format_version"), FORMAT_VERSION)
    return state
