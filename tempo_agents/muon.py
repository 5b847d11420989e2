"""Muon, which takes a step of the same size in every direction of a matrix's gradient.

Torch's own takes no convolutions, and works in bfloat16, which most CPUs are slow at.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM, WEIGHT_DECAY = 0.95, 0.1  # with less decay the heatmaps would sharpen without end
STEP = 0.4  # the root mean square of a step at rate 1, which is about twice AdamW's
NEWTON_SCHULZ, ROUNDS = (3.4445, -4.775, 2.0315), 5


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor]) -> None:
        super().__init__([{"params": list(matrices)}], {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in (one for one in group["params"] if one.grad is not None):
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = self.state[weight]["momentum"]
            ahead = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
            step = STEP * max(ahead.shape) ** 0.5 * orthogonal(ahead).reshape(weight.shape)
            weight.sub_(step + WEIGHT_DECAY * weight, alpha=group["lr"])


def optimisers_for(network: nn.Module, matrices: Sequence[Tensor], **adam: Any) -> dict[str, Any]:
    """Muon for any `matrices`, and AdamW for the network's other weights, by their names in a checkpoint."""
    taken = set(matrices)
    usual = torch.optim.AdamW([one for one in network.parameters() if one not in taken], **adam)
    return {"optimiser": usual, **({"muon": Muon(matrices)} if matrices else {})}


def orthogonal(matrix: Tensor) -> Tensor:
    """With its singular values brought to about 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonal(matrix.T).T
    first, third, fifth = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
