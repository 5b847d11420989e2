"""A frozen linear layer, as fast as the device allows."""

import math

import torch
from torch import Tensor, nn

USUAL_ROWS = 200
# Without AVX-512, oneDNN loses to the plain product on all but a few rows.
MOST_PACKED_ROWS = math.inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else 64
PRIVATE_OPERATORS = ("_reorder_linear_weight", "_linear_pointwise")


def can_pack() -> bool:
    """Whether this build of torch has oneDNN, and the private operators that reach it."""
    operators = (hasattr(torch.ops.mkldnn, name) for name in PRIVATE_OPERATORS)
    return torch.backends.mkldnn.is_available() and all(operators)


class Dense:
    """On a CPU, oneDNN lays the weights out once instead of at every call, and fuses the GELU."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> None:
        self.weight, self.bias, self.gelu = weight.detach(), bias, gelu
        packs = can_pack() and weight.is_cpu and weight.dtype == torch.float32
        self._packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, USUAL_ROWS) if packs else None

    def __call__(self, rows: Tensor) -> Tensor:
        pays = self._packed is not None and rows.shape[:-1].numel() <= MOST_PACKED_ROWS
        if not pays or torch.is_autocast_enabled("cpu") or not torch.backends.mkldnn.enabled:
            product = nn.functional.linear(rows, self.weight, self.bias)
            return nn.functional.gelu(product) if self.gelu else product
        after: tuple[str, list[float], str] = ("gelu", [], "none") if self.gelu else ("none", [], "")
        return torch.ops.mkldnn._linear_pointwise(rows, self._packed, self.bias, *after)
