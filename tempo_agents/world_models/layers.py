"""Small networks that several models share."""

import torch
from torch import Tensor, nn

from tempo_agents.networks import mlp


class ActionHead(nn.Module):
    """An inverse dynamics model: the standardised block that leaves one latent on the way to a later one.

    It is given no past action, or it would copy that and leave the encoder idle.
    """

    def __init__(self, latent_dim: int, hidden: int, block_width: int) -> None:
        super().__init__()
        self.layers = mlp(3 * latent_dim, hidden, block_width)

    def forward(self, here: Tensor, later: Tensor) -> Tensor:
        return self.layers(torch.cat([here, later, later - here], dim=-1))
