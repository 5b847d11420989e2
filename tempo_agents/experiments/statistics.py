"""95% intervals for success rates, and for their differences on the same windows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest


class Estimate(NamedTuple):
    """In percent, or in points for a difference."""

    value: float
    low: float
    high: float


def success_rate(successes: Sequence[bool]) -> Estimate:
    """With Wilson's interval, which stays sensible at 0 and 100%."""
    test = binomtest(int(np.sum(successes)), len(successes))
    interval = test.proportion_ci(method="wilson")
    return Estimate(100 * float(test.statistic), 100 * float(interval.low), 100 * float(interval.high))


def paired_difference(first: Sequence[bool], second: Sequence[bool]) -> Estimate:
    """`first` minus `second`, with Newcombe's score interval for paired proportions (his method 10)."""
    a, b = success_rate(first), success_rate(second)
    (neither, only_second), (only_first, both) = _counts(first, second)
    margins = (both + only_first) * (only_second + neither) * (both + only_second) * (only_first + neither)
    association: float = both * neither - only_first * only_second
    if association > 0:
        association = max(association - len(first) / 2, 0)
    correlation = association / math.sqrt(margins) if margins else 0.0

    def reach(one: float, other: float) -> float:
        return math.sqrt(max(one**2 - 2 * correlation * one * other + other**2, 0))

    value = a.value - b.value
    return Estimate(
        value,
        value - reach(a.value - a.low, b.high - b.value),
        value + reach(a.high - a.value, b.value - b.low),
    )


def mcnemar_p(first: Sequence[bool], second: Sequence[bool]) -> float:
    """The exact two-sided p-value for no difference."""
    (_, only_second), (only_first, _) = _counts(first, second)
    return float(binomtest(only_first, only_first + only_second).pvalue) if only_first + only_second else 1.0


def _counts(first: Sequence[bool], second: Sequence[bool]) -> list[list[int]]:
    cells = [2 * bool(one) + bool(other) for one, other in zip(first, second, strict=True)]
    return np.bincount(cells, minlength=4).reshape(2, 2).tolist()
