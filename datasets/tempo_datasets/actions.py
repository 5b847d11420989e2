"""The scale and bounds of a data set's actions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tempo_datasets.errors import InputError

SMOOTH, AT_REST = 0.3, 0.25  # shares of an axis's spread
MOST_CHOICES = 32  # on one axis of a discrete action


@dataclass(frozen=True)
class ActionStats:
    """One number for each axis of the env's action."""

    mean: list[float]
    std: list[float]
    low: list[float]
    high: list[float]
    discrete: bool = False  # whether an action is a choice among the whole numbers within the bounds

    def __post_init__(self) -> None:
        if not len(self.mean) == len(self.std) == len(self.low) == len(self.high):
            raise InputError(
                f"The actions have {len(self.mean)} axes, but their bounds have {len(self.low)}."
            )

    @property
    def choices(self) -> int:
        """The most values that an axis of a discrete action has, or else 0."""
        return round(max(np.subtract(self.high, self.low))) + 1 if self.discrete else 0

    def for_env(self, actions: np.ndarray) -> np.ndarray:
        """`(..., A)` actions as an env takes them. A Discrete one's is an integer, with no axis."""
        if not self.discrete:
            return actions
        return actions.round().astype(np.int64).reshape(actions.shape[: -1 if len(self.low) == 1 else None])

    @classmethod
    def of(
        cls, actions: np.ndarray, bounds: ArrayLike | None = None, discrete: bool = False
    ) -> "ActionStats":
        """From `(N, A)` actions. With no `bounds` their range serves, and few whole numbers are discrete."""
        low, high = (actions.min(0), actions.max(0)) if bounds is None else np.asarray(bounds)
        if bounds is None:
            discrete = bool(
                (actions == actions.round()).all() and 0 < (high - low).max(initial=0) < MOST_CHOICES
            )
        std = actions.std(0, dtype=np.float64)
        std[std < 1e-6] = 1.0  # an axis that never moves has nothing to be scaled by
        return cls(
            actions.mean(0, dtype=np.float64).tolist(), std.tolist(), low.tolist(), high.tolist(), discrete
        )


def look_absolute(episodes: Sequence[np.ndarray]) -> bool:
    """Whether `(steps, A)` actions seem to be targets: they change slowly, and do not start from 0."""
    episodes = [one for one in episodes if len(one) > 1]
    if not episodes or not (moving := (spread := np.concatenate(episodes).std(0)) > 1e-6).any():
        return False
    changes = np.concatenate([np.diff(one, axis=0) for one in episodes]).std(0)[moving] / spread[moving]
    starts = np.median([np.abs(one[0]) for one in episodes], axis=0)[moving] / spread[moving]
    return bool(np.median(changes) < SMOOTH and np.median(starts) > AT_REST)
