"""What TEMPO asks of a world model, and a guard that holds any model to it."""

import hashlib
from collections.abc import Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from tempo_datasets.errors import InputError, require_whole
from tempo_datasets.frames import resize


class WorldModel(Protocol):
    """An action here is a block: `action_block` env actions, in the env's units, joined in time order."""

    @property
    def context_length(self) -> int: ...

    @property
    def action_block(self) -> int: ...

    def encode(self, frames: Tensor, /) -> Tensor:
        """`(..., H, W, 3)` uint8 frames to `(..., D)` latents."""

    def rollout(self, latents: Tensor, past_actions: Tensor, candidates: Tensor, /) -> Tensor:
        """`(B, C, D)`, `(B, C - 1, A)` and `(B, S, H, A)` to the `(B, S, H, D)` latents after each block."""


class FrozenModel:
    """Calls a world model without gradients, in eval mode, and checks what comes back."""

    def __init__(self, model: WorldModel, device: torch.device) -> None:
        needed = ("encode", "rollout", "context_length", "action_block")
        if missing := [name for name in needed if not hasattr(model, name)]:
            raise InputError(
                f"A world model needs {', '.join(needed)}. {type(model).__name__} lacks {', '.join(missing)}."
            )
        require_whole(1, context_length=model.context_length, action_block=model.action_block)
        if isinstance(model, nn.Module):
            model.to(device).eval()
        self.model, self.device = model, device

    @torch.no_grad()
    def encode(self, frames: np.ndarray) -> Tensor:
        latents = torch.as_tensor(self.model.encode(torch.from_numpy(frames.copy()).to(self.device)))
        if latents.shape[:-1] != frames.shape[:-3] or not latents.isfinite().all():
            raise InputError(
                f"encode must give one finite vector a frame. For {frames.shape} it gave "
                f"{tuple(latents.shape)}, with {int((~latents.isfinite()).sum())} values not finite."
            )
        return latents.to(self.device, torch.float32)

    @torch.no_grad()
    def rollout(self, latents: Tensor, past_actions: Tensor, candidates: Tensor) -> Tensor:
        path = self.model.rollout(latents, past_actions, candidates)
        path = torch.as_tensor(path, dtype=torch.float32, device=self.device)
        expected = (*candidates.shape[:3], latents.shape[-1])
        if path.shape != expected:
            raise InputError(f"rollout must return (B, S, H, D) = {expected}, got {tuple(path.shape)}.")
        return path


def shrunk(frames: Tensor, size: int) -> Tensor:
    """Resized as an env resizes, so that cheap frames and default ones give the same latent."""
    height, width = frames.shape[-3:-1]
    if min(height, width) < size:
        raise InputError(f"This model reads frames of {size} px or more, got {height} x {width}.")
    return (
        frames
        if height == width == size
        else torch.from_numpy(resize(frames.cpu().numpy(), size)).to(frames.device)
    )


def weights_hash(model: object) -> str | None:
    """SHA-256 of a torch module's tensors. Anything else has no weights that we can see."""
    return tensors_hash(model.state_dict()) if isinstance(model, nn.Module) else None


def tensors_hash(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode())
        # contiguous() would leave the stride of a tensor with one value or none, which view() refuses.
        packed = tensor.cpu().flatten().clone(memory_format=torch.contiguous_format)
        digest.update(packed.view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
