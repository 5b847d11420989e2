"""Choosing a torch device."""

import logging

import torch

from tempo_datasets.errors import InputError

logger = logging.getLogger(__name__)


def pick_device(name: str | torch.device) -> torch.device:
    """`auto` is CUDA where there is one that works, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and _cuda_works() else "cpu"
    if str(name) not in (available := _available()):
        raise InputError(f"There is no device {str(name)!r} here. Choose from: auto, {', '.join(available)}.")
    return torch.device(name)


def _available() -> list[str]:
    names = ["cpu", *(["mps"] if torch.backends.mps.is_available() else [])]
    if gpus := torch.cuda.device_count():
        names += ["cuda", *(f"cuda:{index}" for index in range(gpus))]
    return names


def _cuda_works() -> bool:
    """A build of torch may see a GPU that it has no kernels for."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        logger.warning(
            "Using the CPU, since this torch cannot run on the GPU: %s", str(error).splitlines()[0]
        )
        return False
    return True
