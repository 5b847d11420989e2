"""The checkpoint that lets a killed run go on."""

import io
import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tempo_datasets.errors import InputError, require_version
from tempo_datasets.files import atomic, is_whole, write_json

FORMAT_VERSION = 1


def save_progress(path: Path, state: dict[str, Any]) -> None:
    # Torch's own writer would turn a full disk into a RuntimeError that does not name it.
    torch.save({"format_version": FORMAT_VERSION, **state}, packed := io.BytesIO())
    with atomic(path, overwrite=True) as draft:
        draft.write_bytes(packed.getbuffer())


def load_progress(path: Path) -> dict[str, Any] | None:
    if not is_whole(path):
        return None
    try:
        with torch.inference_mode(False):  # an optimiser could not update what is loaded in that mode
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (EOFError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(
            f"The checkpoint {path} is truncated or damaged. Delete it to start again."
        ) from error
    require_version(path, state.get("format_version"), FORMAT_VERSION)
    return state


def once(path: Path, choose: Callable[[], Any]) -> Any:
    """A choice that rests on a timing is kept, or a resumed run would choose differently."""
    if not is_whole(path):
        write_json(path, choose())
    return json.loads(path.read_bytes())
