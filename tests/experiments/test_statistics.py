import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tempo_agents.experiments.statistics import paired_difference, paired_p, success_rate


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
