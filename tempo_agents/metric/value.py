"""What the bootstrapped distances share: a network of a discounted value, fitted to its own slow copy."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from tempo_agents.networks import descend

# From a random stream, and the slow copy's value of any inputs, to a batch's inputs and their targets.
Batch = Callable[[np.random.Generator, Callable[[Tensor], Tensor]], tuple[Tensor, Tensor]]


def log_value(network: nn.Module, inputs: Tensor) -> Tensor:
    return nn.functional.logsigmoid(_logits(network, inputs))


def fit_value(
    name: str, network: nn.Module, batch: Batch, expectile: float, slow_rate: float, steps: int, seed: int
) -> None:
    """The `expectile` is the weight of a target that is better than expected."""
    slow = copy.deepcopy(network)

    def loss(rng: np.random.Generator) -> Tensor:
        with torch.no_grad():
            torch._foreach_lerp_(list(slow.parameters()), list(network.parameters()), slow_rate)
            inputs, wanted = batch(rng, lambda later: _logits(slow, later).sigmoid())
        logits = _logits(network, inputs)
        weights = torch.where(logits.sigmoid() < wanted, expectile, 1 - expectile)
        return nn.functional.binary_cross_entropy_with_logits(logits, wanted, weights)

    descend(name, network.requires_grad_(), loss, steps, seed)
    network.requires_grad_(False)


def _logits(network: nn.Module, inputs: Tensor) -> Tensor:
    # The offset starts it far from every goal, so that nearness has to be learned from a real way.
    return network(inputs)[..., 0] - 2
