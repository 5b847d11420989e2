"""What TEMPO asks of a world model, and a guard that holds any model to it."""

import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn

from tempo_datasets.errors import InputError, require_whole
from tempo_datasets.frames import resize

# Kernels round differently at different shapes, and a search amplifies that. So a model only ever sees this
# many envs, padded if need be, and a plan cannot depend on what else is in the batch.
ENVS_AT_ONCE = {"cpu": 1, "cuda": 16, "mps": 16}
T = TypeVar("T")
_IN_USE: WeakSet[nn.Module] = WeakSet()


class WorldModel(Protocol):
    """An encoder from frames to latents, and a predictor of the latents that actions lead to.

    An action here is a block: `action_block` env actions, in the env's units, joined in time order.
    `FrozenModel` lists the further attributes with which a model may say what it can do.
    """

    @property
    def context_length(self) -> int:
        """C, the number of latents that a prediction starts from."""

    @property
    def action_block(self) -> int:
        """The number of env steps in one prediction."""

    def encode(self, frames: Tensor, /) -> Tensor:
        """`(..., H, W, 3)` uint8 frames to `(..., D)` latents."""

    def rollout(self, latents: Tensor, past_actions: Tensor, candidates: Tensor, /) -> Tensor:
        """`(B, C, D)`, `(B, C - 1, A)` and `(B, S, H, A)` to the `(B, S, H, D)` latents after each block."""


class FrozenModel:
    """Calls a world model without gradients, in eval mode, and checks what comes back.

    It also reads what the model says of itself, and has a default for whatever the model leaves out.

    Attributes:
        image_size: The side of the smallest frames that serve. By default unknown.
        action_dim: The axes of one env action. By default unknown.
        can_plan: Whether it has a predictor. By default True.
        is_large: Whether encoding and planning take long enough to be rationed. By default False.
        reads_short_history: Whether `rollout` takes fewer than C latents. By default False.
        core: How many of the latent's first values sum up the rest. By default all.
        envs_at_once: For each kind of device, how many envs it is given in one call.
    """

    def __init__(self, model: WorldModel, device: torch.device) -> None:
        needed = ("encode", "rollout", "context_length", "action_block")
        if missing := [name for name in needed if not hasattr(model, name)]:
            raise InputError(
                f"A world model needs {', '.join(needed)}. {type(model).__name__} lacks {', '.join(missing)}."
            )
        require_whole(1, context_length=model.context_length, action_block=model.action_block)
        if isinstance(model, nn.Module):
            there = torch.empty(0, device=device).device
            if model in _IN_USE and any(
                one.device != there for one in (*model.parameters(), *model.buffers())
            ):
                model = copy.deepcopy(model)  # moving it would break whatever holds it
            _IN_USE.add(model.to(device))
            model.eval()
        self.model, self.device = model, device
        self.image_size = image_size_of(model)
        self.action_dim: int | None = getattr(model, "action_dim", None)
        self.can_plan: bool = getattr(model, "can_plan", True)
        self.is_large: bool = getattr(model, "is_large", False)
        self.reads_short_history: bool = getattr(model, "reads_short_history", False)
        self.core: int | None = getattr(model, "core", None)
        self.envs_at_once: Mapping[str, int] = getattr(model, "envs_at_once", ENVS_AT_ONCE)

    def chunks(self, items: Sequence[T]) -> Iterator[tuple[list[T], int]]:
        """Chunks of `envs_at_once`, padded with their last item, each with the number of real items in it."""
        size = self.envs_at_once[self.device.type]
        for first in range(0, len(items), size):
            chunk = list(items[first : first + size])
            yield chunk + chunk[-1:] * (size - len(chunk)), len(chunk)

    @torch.no_grad()
    def encode(self, frames: np.ndarray, encoder: Any = None) -> Tensor:
        """By `encoder`, a function of the frames, or else by the model's own."""
        pixels = torch.from_numpy(frames.copy()).to(self.device)
        latents = torch.as_tensor((self.model.encode if encoder is None else encoder)(pixels))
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


def image_size_of(model: WorldModel) -> int | None:
    """The side of the frames that a model reads, if it says so."""
    return size if isinstance(size := getattr(model, "image_size", None), int) else None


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
