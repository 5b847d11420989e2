import numpy as np
import pytest
import torch

from tempo_agents.metric import TemporalMetric
from tempo_agents.planning import CEM, TempoCost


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
