import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tempo_agents.metric import TemporalMetric
from tempo_agents.planning import CEM, TempoCost
from tempo_agents.planning.icem import ICEM
from tempo_agents.world_models import FullConfig, FullWorldModel
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.actions import ActionStats


class Doubling(TemporalMetric):
    def forward(self, latents):
        return 2 * latents[..., :1]


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        # The end is (3, 4) from the goal: 25 in the latent, and (2 * 3)^2 = 36 in the map.
        ({"weight": 0}, 25),
        ({"weight": 0.5}, 0.5 * 25 + 0.5 * 3**2 * 36),
        ({"weight": 1}, 3**2 * 36),
        ({"weight": 0, "running_weight": 0.1}, 25 + 0.1 * (1 + 8)),
        ({"weight": 0, "action_weight": 2}, 25 + 2 * (1 + 4 + 0.25)),
    ],
)
def test_equations_2_and_5_by_hand(weights, expected):
    metric = Doubling(2)
    metric.displacement.fill_(3)
    path = torch.tensor([[[[2.0, 1], [3, 3], [4, 5]]]])
    candidates, goal = torch.tensor([[[[1.0], [-2], [0.5]]]]), torch.ones(1, 2)
    assert TempoCost(metric, **weights)(path, candidates, goal).tolist() == [[pytest.approx(expected)]]


def streams(*seeds):
    return [torch.Generator().manual_seed(seed) for seed in seeds]


@pytest.mark.parametrize("bound", [None, 0.5])
def test_cem_steps_match_algorithm_1_in_numpy(bound):
    start = np.random.default_rng(0).normal(size=(2, 3, 2)).astype(np.float32)
    expected = []
    for mean, stream in zip(start, streams(1, 2), strict=True):
        variance = np.ones_like(mean)
        for _ in range(2):
            samples = mean + np.sqrt(variance) * torch.randn(12, 3, 2, generator=stream).numpy()
            samples = samples if bound is None else samples.clip(-bound, bound)
            elites = sorted(samples, key=lambda sample: np.abs(sample - 0.3).sum())[:4]
            mean, variance = np.mean(elites, axis=0), np.var(elites, axis=0)
        expected.append(mean)
    bounds = bound and (torch.tensor(-bound), torch.tensor(bound))
    found = CEM(12, 2, 4)(
        lambda x: (x - 0.3).abs().sum((2, 3)), torch.from_numpy(start), streams(1, 2), bounds
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_cem_finds_each_envs_own_minimum():
    targets = torch.tensor([-1.0, 0.5])[:, None, None, None]
    best = CEM()(lambda x: (x - targets).square().sum((2, 3)), torch.zeros(2, 5, 2), streams(0, 1))
    assert (best - targets[:, 0]).abs().max() < 0.01


def actions(axes, std=0.2):
    return ActionStats([0.0] * axes, [std] * axes, [-1.0] * axes, [1.0] * axes)


@pytest.mark.parametrize(("std", "spread"), [(0.2, 1), (1.0, 0.5)])
def test_the_fast_search_starts_with_two_deviations_inside_the_bounds(std, spread):
    drawn = []
    search = ICEM.in_place_of(CEM(), actions(2, std))
    search(lambda x: drawn.append(x) or x.sum((2, 3)), torch.zeros(1, 5, 10), streams(0), None)
    assert drawn[0].std().item() == pytest.approx(spread, rel=0.1)


def test_the_fast_search_scores_a_fourteenth_of_the_candidates_and_finds_smooth_minima():
    targets, scored = torch.tensor([-1.0, 0.5])[:, None, None, None], []

    def score(candidates):
        scored.append(candidates.shape[1])
        return (candidates.reshape(2, -1, 25, 2).mean(2, keepdim=True) - targets).square().sum((2, 3))

    best = ICEM.in_place_of(CEM(), actions(2))(score, torch.zeros(2, 5, 10), streams(0, 1), None)
    assert 13 <= 300 * 30 / sum(scored) <= 15 and scored == sorted(scored, reverse=True)
    assert score(best[:, None]).max() < 0.01


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 3), st.integers(1, 3))
def test_a_fast_plan_keeps_its_bounds_whatever_else_is_in_the_batch(samples, iterations, horizon, axes):
    search = ICEM.in_place_of(CEM(samples, iterations, 1 + samples // 2), actions(axes))
    start, bounds = torch.zeros(2, horizon, 5 * axes), (torch.tensor(-0.5), torch.tensor(0.5))
    both = search(lambda x: x.sum((2, 3)), start, streams(1, 2), bounds)
    assert both.shape == start.shape and both.abs().max() <= 0.5
    torch.testing.assert_close(both[1:], search(lambda x: x.sum((2, 3)), start[1:], streams(2), bounds))


@pytest.mark.parametrize("preset", ["paper", "fast"])
@torch.no_grad()
def test_no_value_is_read_back_during_a_search(preset):
    """A meta tensor has no values, so whatever would make a GPU wait raises here."""
    with torch.device("meta"):
        model, metric = FullWorldModel(FullConfig(2, encoder_depth=1, depth=2)).eval(), TemporalMetric(192)
        latents, past, start = torch.zeros(2, 3, 192), torch.zeros(2, 2, 10), torch.zeros(2, 2, 10)
    frozen, cost = FrozenModel(model, start.device), TempoCost(metric)

    def score(candidates):
        return cost(frozen.rollout(latents, past, candidates), candidates, latents[:, 0])

    search = CEM(iterations=2) if preset == "paper" else ICEM.in_place_of(CEM(iterations=2), actions(2))
    best = search(score, start, streams(0, 1), None)
    assert best.is_meta and best.shape == start.shape
