"""A world model that takes actions in the env's units, and standardises them itself."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tempo_datasets.errors import InputError


class ScaledModel(nn.Module):
    """The base of our world models: it holds the mean and the spread of the training actions."""

    action_mean: Tensor
    action_std: Tensor

    def __init__(self, action_dim: int, action_block: int, context_length: int) -> None:
        super().__init__()
        self.action_dim, self.action_block, self.context_length = action_dim, action_block, context_length
        self.register_buffer("action_mean", torch.zeros(action_block * action_dim))
        self.register_buffer("action_std", torch.ones(action_block * action_dim))

    @property
    def can_plan(self) -> bool:
        """False for an encoder with no predictor."""
        return self.action_dim > 0

    def set_scaler(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """The mean and spread of each axis of the actions that the model learned from."""
        axes = self.action_dim
        if not (len(mean) == len(std) == axes and all(map(math.isfinite, [*mean, *std])) and min(std) > 0):
            raise InputError(
                f"This model needs a mean and a spread above 0 for each of {axes} action axes, "
                f"got {list(mean)} and {list(std)}. Is it a model of this task?"
            )
        self.action_mean.copy_(torch.tensor([*mean] * self.action_block))
        self.action_std.copy_(torch.tensor([*std] * self.action_block))

    def standardise(self, blocks: Tensor) -> Tensor:
        """Action blocks in the env's units, as the predictor reads them."""
        return (blocks - self.action_mean) / self.action_std
