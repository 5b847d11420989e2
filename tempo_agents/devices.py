"""Choosing a torch device."""

import torch

from tempo_datasets.errors import InputError


def pick_device(name: str | torch.device) -> torch.device:
    """`auto` is CUDA where there is one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    available = ["cpu", *(["mps"] if torch.backends.mps.is_available() else [])]
    if gpus := torch.cuda.device_count():
        available += ["cuda", *(f"cuda:{index}" for index in range(gpus))]
    if str(name) not in available:
        raise InputError(f"There is no device {str(name)!r} here. Choose from: auto, {', '.join(available)}.")
    return torch.device(name)
