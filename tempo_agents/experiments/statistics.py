"""95% intervals and p-values for windows that may share episodes.

Windows of one episode tend to go alike, so they count for less than as many independent trials. Where each
window has an episode of its own, these are Wilson's interval, Newcombe's paired one and McNemar's exact test.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

LEAST_EPISODES = 5  # for an interval, where windows share them
Episodes = Sequence[int] | np.ndarray | None  # each window's; None gives each its own
_Z = float(stats.norm.ppf(0.975))


class Estimate(NamedTuple):
    """Rates are in percent, and their differences in points. Too few episodes give no interval."""

    value: float
    low: float | None = None
    high: float | None = None


def episodes_of(windows: Sequence[Mapping[str, Any]]) -> list[int]:
    """For windows as a result records them."""
    return [one.get("source_episode", one["episode_seed"]) for one in windows]


def success_rate(successes: ArrayLike, episodes: Episodes = None) -> Estimate:
    """With Wilson's interval for the effective number of trials. A success may be any share from 0 to 1."""
    sums, sizes = _by_episode(successes, episodes)
    rate = float(sums.sum() / sizes.sum())
    if _too_few(sizes):
        return Estimate(100 * rate)
    return Estimate(100 * rate, *_wilson(rate, _effective_trials(sums, sizes)))


def paired_difference(first: ArrayLike, second: ArrayLike, episodes: Episodes = None) -> Estimate:
    """`first` minus `second`, on the same windows. Either may be shares, as means over seeds are."""
    sums, sizes = _by_episode(np.subtract(first, second, dtype=float), episodes)
    value = float(100 * np.asarray(first).mean() - 100 * np.asarray(second).mean())
    if _too_few(sizes):
        return Estimate(value)
    if sizes.max() == 1 and np.isin(np.array([first, second]), (0, 1)).all():
        below, above = _newcombe(np.asarray(first, float), np.asarray(second, float))
        return Estimate(value, value - below, value + above)
    freedom, middle, error = _difference(sums, sizes)
    reach = special.stdtrit(freedom, 0.975) * error
    low, high = 100 * np.clip([middle - reach, middle + reach], -1, 1)
    return Estimate(value, min(float(low), value), max(float(high), value))


def paired_p(first: ArrayLike, second: ArrayLike, episodes: Episodes = None) -> float | None:
    """The two-sided p-value for no difference."""
    sums, sizes = _by_episode(np.subtract(first, second, dtype=float), episodes)
    if _too_few(sizes):
        return None
    if sizes.max() > 1:
        freedom, middle, error = _difference(sums, sizes)
        return 2 * float(special.stdtr(freedom, -abs(middle) / error))
    wins, differing = int((sums > 0).sum()), np.count_nonzero(sums)
    return float(stats.binomtest(wins, int(differing)).pvalue) if differing else 1.0


def positive_mean(values: ArrayLike, episodes: Episodes = None) -> Estimate:
    """With Student's interval on a log scale, since errors are skewed."""
    sums, sizes = _by_episode(values, episodes)
    mean = float(sums.sum() / sizes.sum())
    if len(sizes) < LEAST_EPISODES or mean <= 0:
        return Estimate(mean)
    factor = math.exp(special.stdtrit(_freedom(sizes), 0.975) * _jackknife(sums, sizes) / mean)
    return Estimate(mean, mean / factor, mean * factor)


def standard_error(values: ArrayLike, episodes: Episodes = None) -> float | None:
    """Of the mean, over the draw of episodes."""
    sums, sizes = _by_episode(values, episodes)
    return None if len(sizes) < LEAST_EPISODES else _jackknife(sums, sizes)


def _by_episode(values: ArrayLike, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's sum, and its number of windows."""
    values = np.asarray(values, float)
    groups = np.arange(len(values)) if episodes is None else np.unique(episodes, return_inverse=True)[1]
    return np.bincount(groups, values), np.bincount(groups)


def _too_few(sizes: np.ndarray) -> bool:
    return len(sizes) < LEAST_EPISODES and sizes.max() > 1


def _kish(sizes: np.ndarray) -> float:
    """How many episodes of equal size these are worth."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def _freedom(sizes: np.ndarray) -> float:
    return max(_kish(sizes) - 1, 1)


def _jackknife(sums: np.ndarray, sizes: np.ndarray) -> float:
    return math.sqrt((len(sizes) - 1) * np.var((sums.sum() - sums) / (sizes.sum() - sizes)))


def _effective_trials(sums: np.ndarray, sizes: np.ndarray) -> float:
    """From one an episode, if an episode's windows all go alike, up to one a window.

    A few episodes may well miss a rare kind that always fails or succeeds, so two of each are imagined.
    """
    rates, weights = np.append(sums / sizes, [0, 0, 1, 1]), np.square(sizes)
    weights = np.append(weights, [weights.mean()] * 4)
    rate = np.average(rates, weights=weights)
    between = np.average(np.square(rates - rate), weights=weights) / (rate * (1 - rate))
    return float(min(_kish(sizes) / between, sizes.sum()))


def _difference(sums: np.ndarray, sizes: np.ndarray) -> tuple[float, float, float]:
    """Degrees of freedom, middle and error. For the same reason, each arm is imagined to win one episode."""
    size = sizes.mean()
    sums, sizes = np.append(sums, [size, -size]), np.append(sizes, [size, size])
    return _freedom(sizes), sums.sum() / sizes.sum(), _jackknife(sums, sizes)


def _wilson(rate: float, trials: float) -> tuple[float, float]:
    pull = _Z**2 / trials
    middle, reach = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = (middle - reach) / (1 + pull), (middle + reach) / (1 + pull)
    return 100 * low * (rate > 0), 100 * (high if rate < 1 else 1.0)


def _newcombe(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """How far his interval for paired proportions, method 10, reaches below the difference and above it."""
    a, b = first - first.mean(), second - second.mean()
    together, spread = a @ b, np.linalg.norm(a) * np.linalg.norm(b)
    correlation = (max(together - 0.5, 0) if together > 0 else together) / spread if spread else 0.0
    (a_down, a_up), (b_down, b_up) = (
        np.abs(np.subtract(_wilson(one.mean(), len(one)), 100 * one.mean())) for one in (first, second)
    )

    def reach(one: float, other: float) -> float:
        return math.sqrt(max(one**2 - 2 * correlation * one * other + other**2, 0))

    return reach(a_down, b_up), reach(a_up, b_down)
