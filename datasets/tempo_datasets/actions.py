"""The scale and bounds of a data set's actions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tempo_datasets.errors import InputError


@dataclass(frozen=True)
class ActionStats:
    """One number for each axis of the env's action."""

    mean: list[float]
    std: list[float]
    low: list[float]
    high: list[float]

    def __post_init__(self) -> None:
        if not len(self.mean) == len(self.std) == len(self.low) == len(self.high):
            raise InputError(
                f"The actions have {len(self.mean)} axes, but their bounds have {len(self.low)}."
            )

    @classmethod
    def of(cls, actions: np.ndarray, bounds: ArrayLike | None = None) -> "ActionStats":
        """From `(N, A)` actions. Without `bounds`, the least and greatest recorded actions serve."""
        low, high = (actions.min(0), actions.max(0)) if bounds is None else np.asarray(bounds)
        std = actions.std(0, dtype=np.float64)
        std[std < 1e-6] = 1.0  # an axis that never moves has nothing to be scaled by
        return cls(actions.mean(0, dtype=np.float64).tolist(), std.tolist(), low.tolist(), high.tolist())
