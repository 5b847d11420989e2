"""Principal components, through which a small network can read a very wide latent."""

import torch
from torch import Tensor

# A row of patch tokens is mostly constant, and too wide for Adam at the paper's rate.
WIDEST_LATENT, COMPONENTS = 1024, 128


def components_for(latent_dim: int) -> int | None:
    """How many to read, or None if the latent serves as it is."""
    return COMPONENTS if latent_dim > WIDEST_LATENT else None


def principal_axes(latents: Tensor, count: int) -> Tensor:
    """`(D, count)` axes of centred latents. The components keep their proportions, at unit mean spread."""
    found = min(count, len(latents))
    _, lengths, axes = torch.pca_lowrank(latents, found, center=False)
    return torch.nn.functional.pad(axes / (lengths.square().mean() / len(latents)).sqrt(), (0, count - found))
