import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from tempo_agents.metric import LatentBuffer, MetricLearner, TemporalMetric, Track, temporal_loss
from tempo_agents.metric.buffer import median_displacement


def labelled(episode, rows, stride):
    """A track whose latent is (episode, step)."""
    return Track(torch.tensor([[episode, row * stride] for row in range(rows)], dtype=torch.float32), stride)


def test_the_map_has_the_papers_size():
    assert sum(p.numel() for p in TemporalMetric(192).parameters()) == 193 * 256 + 257 * 256 + 257 * 64


def test_equation_4_by_hand():
    distances, gaps = torch.tensor([1.5, 0.5, 2.0, 3.5]), torch.tensor([25, 75, 76, 200])
    # Near: errors 0.5 and 2.5 give 0.125 and 2.0. Far: the hinges are 1 and 0.
    assert temporal_loss(distances, gaps, 25, 75).item() == pytest.approx(
        (0.125 + 2.0) / 2 + 0.5 * (1 + 0) / 2
    )
    assert temporal_loss(distances[:2], gaps[:2], 25, 75).item() == pytest.approx(1.0625)


def test_the_median_displacement_by_hand():
    def line(*places):
        return torch.tensor([[0.6 * place, 0.8 * place] for place in places])

    tracks = [Track(line(0, 1, 3, 10), 5), Track(line(50, 50, 54), 5), Track(line(0, 99), 5)]
    assert median_displacement(tracks, 10) == pytest.approx(4)  # of 3, 9 and 4


@given(
    st.lists(st.integers(1, 120), max_size=4),
    st.sampled_from([1, 5]),
    st.lists(st.integers(1, 40), max_size=8),
    st.integers(2, 100),
)
def test_pairs_stay_within_an_episode_and_the_buffer_within_its_bound(expert, stride, own, capacity):
    buffer = LatentBuffer([labelled(index, rows, stride) for index, rows in enumerate(expert)], capacity)
    rng = np.random.default_rng(0)
    for index, rows in enumerate([1, *own]):
        buffer.add(labelled(100 + index, rows, 5))
        assert sum(len(track.latents) for track in buffer.own) <= capacity
        pairs = buffer.sample(64, 75, rng)
        assert (pairs is None) == (not buffer.own and max(expert, default=0) < 2)
        if pairs is not None:
            assert torch.equal(pairs.first[:, 0], pairs.second[:, 0])
            assert torch.equal(pairs.second[:, 1] - pairs.first[:, 1], pairs.gaps.float())
            assert (pairs.gaps > 0).all() and (pairs.gaps <= 75).sum() == 64


def test_near_gaps_are_uniform_and_own_episodes_give_half_of_the_pairs():
    buffer = LatentBuffer([labelled(0, 101, 1), labelled(1, 30, 1)])
    buffer.add(labelled(2, 21, 5))
    first, _, gaps = buffer.sample(30_000, 75, np.random.default_rng(0))
    counts = np.bincount(gaps)
    assert chisquare(counts[1:76]).pvalue > 0.01 and counts[76:].sum() == 30_000
    # At a gap of 10 the expert's episodes have 91 and 20 pairs.
    shares = np.bincount(first[gaps == 10, 0].int())
    assert chisquare(shares, np.array([91, 20, 111]) / 222 * shares.sum()).pvalue > 0.01


def test_it_learns_that_the_tips_of_a_horseshoe_are_far_apart():
    angles = torch.linspace(0.4, 2 * np.pi - 0.4, 121)
    path = torch.stack([angles.cos(), angles.sin()], dim=1)
    torch.manual_seed(0)
    metric = TemporalMetric(2)
    MetricLearner(metric, LatentBuffer([Track(path, 1)])).learn(400)
    with torch.no_grad():
        steps = 25 * metric.distance(path[0], path)
    assert (path[0] - path[-1]).norm() < (path[0] - path[20]).norm()
    assert steps[-1] > 65
    assert (steps[:76] - torch.arange(76)).abs().mean() < 5
