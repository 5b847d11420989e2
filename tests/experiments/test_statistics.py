import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tempo_agents import evaluate
from tempo_agents.experiments.comparison import compare, format_comparison
from tempo_agents.experiments.reproduction.pooling import Figure
from tempo_agents.experiments.statistics import paired_difference, paired_p, positive_mean, success_rate


def outcomes(both, only_first, only_second, neither):
    pairs = [(1, 1)] * both + [(1, 0)] * only_first + [(0, 1)] * only_second + [(0, 0)] * neither
    return list(zip(*pairs, strict=True))


def test_wilson_by_hand():
    # With no failure the lower end is n / (n + z^2).
    assert success_rate([True] * 10) == pytest.approx((100, 100 * 10 / (10 + 1.959964**2), 100))


# Newcombe (1998), Statistics in Medicine 17:2635, table III, method 10.
@pytest.mark.parametrize(
    ("table", "interval"),
    [
        ((36, 12, 2, 0), (5.69, 34.04)),
        ((20, 12, 2, 16), (5.62, 32.92)),
        ((35, 14, 0, 1), (14.61, 41.75)),
        ((54, 0, 0, 0), (-6.64, 6.64)),
    ],
)
def test_the_paired_interval_matches_published_values(table, interval):
    assert paired_difference(*outcomes(*table))[1:] == pytest.approx(interval, abs=0.006)


def test_mcnemar_by_hand():
    assert paired_p(*outcomes(9, 5, 0, 9)) == pytest.approx(2 / 2**5)
    assert paired_p(*outcomes(9, 0, 0, 9)) == 1


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_a_difference_lies_in_its_interval_and_mirrors(pairs):
    first, second = zip(*pairs, strict=True)
    value, low, high = paired_difference(first, second)
    assert value == pytest.approx(100 * (np.mean(first) - np.mean(second)))
    assert -100.001 <= low <= value <= high <= 100.001
    assert paired_difference(second, first) == pytest.approx((-value, -high, -low))


# Each episode's chance of success, and its mean.
EPISODES = {
    "all or nothing": (lambda rng, count: rng.random(count) < 0.6, 0.6),
    "graded": (lambda rng, count: rng.beta(1.4, 0.6, count), 0.7),
    "a rare kind fails": (lambda rng, count: 0.97 * (rng.random(count) > 0.1), 0.873),
}


@pytest.mark.parametrize("kind", EPISODES)
@pytest.mark.parametrize(("count", "unevenness"), [(5, 0), (10, 1), (30, 0), (200, 0.5)])
def test_intervals_cover_at_least_90_percent_where_windows_share_episodes(kind, count, unevenness):
    rng, (chances, truth), covered = np.random.default_rng(0), EPISODES[kind], []
    for _ in range(300):
        lengths = rng.lognormal(0, unevenness, count)
        episodes = rng.choice(count, 200, p=lengths / lengths.sum())
        ours, as_good = (rng.random(200) < chances(rng, count)[episodes] for _ in range(2))
        worse = ours & (rng.random(count) < 0.8)[episodes]
        errors = rng.lognormal(-0.125, 0.5, count)[episodes] * rng.gamma(4, 0.25, 200)
        estimates = [
            (success_rate(ours, episodes), 100 * truth),
            (paired_difference(ours, worse, episodes), 20 * truth),
            (positive_mean(errors, episodes), 1),
        ]
        no_false_alarm = paired_p(ours, as_good, episodes) > 0.05
        covered.append([*(one.low <= true <= one.high for one, true in estimates), no_false_alarm])
    assert np.mean(covered, axis=0).min() >= 0.9


def test_repeating_windows_adds_no_evidence_and_a_few_episodes_give_no_interval():
    solved = np.arange(20) < 12
    assert success_rate(solved.repeat(10), np.arange(20).repeat(10)) == pytest.approx(success_rate(solved))
    few = np.arange(20) % 4
    assert success_rate(solved, few) == (60, None, None) and positive_mean(solved, few) == (0.6, None, None)
    assert paired_difference(solved, ~solved, few) == (20, None, None)
    assert paired_p(solved, ~solved, few) is None


def test_an_evaluation_on_four_held_out_episodes_has_no_interval_anywhere(agent, dataset, tmp_path):
    keywords = {"dataset": dataset, "image_size": 32, "budget": 5, "hold": True, "gif_windows": 0}
    results = evaluate({"x": agent}, "tworoom", windows=12, out=tmp_path / "run", **keywords)
    for row in (*results.rows(), *(compared := compare(results, results))):
        assert row["episodes"] <= 4
        assert all(value is None for name, value in row.items() if re.search("_low|_high|_p$|^p$", name))
    assert "too few" in str(results) and "too few" in format_comparison(compared)


def test_a_reproduction_counts_an_episode_once_whatever_the_models_and_windows():
    solved = 100.0 * (np.arange(10) < 6)
    once = Figure(None, solved=solved[None], episodes=range(10))
    often = Figure(None, solved=np.tile(solved.repeat(5), (3, 1)), episodes=np.arange(10).repeat(5))
    assert once.error == pytest.approx(solved.std(ddof=1) / 10**0.5) == often.error
    unlike = Figure(None, solved=np.array([[0.0] * 10, [100.0] * 10]), episodes=range(10))
    assert unlike.error == pytest.approx(50)
