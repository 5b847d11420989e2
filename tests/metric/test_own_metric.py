"""Anyone's distance gets what F_phi gets."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tempo_agents import InputError, TempoAgent
from tempo_agents.cli import main
from tempo_agents.experiments.diagnostics.diagnosis import load_diagnosis
from tempo_agents.experiments.online import learn_online
from tempo_agents.experiments.results import Results
from tempo_agents.metric import (
    LatentBuffer,
    MetricLearner,
    MetricSettings,
    Quasimetric,
    TemporalMetric,
    Track,
)
from tempo_agents.planning import TempoCost
from tempo_agents.world_models.protocol import weights_hash

from helpers import QUICK, QUICK_FLAGS, starts
from outside_lab.stages import Joined, Stretched

OBS, GOALS = starts(2)


def fitted(agent, dataset, metric, **more):
    return TempoAgent.fit(agent.world_model, dataset, metric=metric, steps=5, device="cpu", **QUICK, **more)


def test_a_copy_of_f_phi_from_outside_is_fitted_and_taught_exactly_as_ours(agent, dataset):
    class Copy(torch.nn.Module):
        def __init__(self, latent_dim):
            super().__init__()
            self.layers = TemporalMetric(latent_dim).layers

        def distance(self, here, goal):
            return torch.linalg.vector_norm(self.layers(here) - self.layers(goal), dim=-1)

    ours, theirs = (fitted(agent, dataset, metric, steps_per_episode=2) for metric in ("temporal", Copy))
    np.testing.assert_allclose(theirs.plan(OBS, GOALS), ours.plan(OBS, GOALS), atol=1e-4)
    offline = weights_hash(ours.metric)
    for one in (ours, theirs):
        learn_online(one, "tempo/TwoRoom-v0", rounds=1, episodes=2)
    assert theirs.learner.steps == ours.learner.steps > 0 and weights_hash(ours.metric) != offline
    np.testing.assert_allclose(theirs.steps_to_goal(OBS, GOALS), ours.steps_to_goal(OBS, GOALS), rtol=1e-2)


def test_the_blend_measures_from_the_plans_end_to_the_goal():
    class Uphill(TemporalMetric):
        def distance(self, here, goal):
            return (goal - here).relu().sum(-1)

    metric = Uphill(1)
    metric.displacement.fill_(3)
    ends = torch.tensor([-2.0, 2.0]).view(1, 2, 1, 1)
    assert TempoCost(metric)(ends, ends, torch.zeros(1, 1)).tolist() == [[0.5 * 4 + 0.5 * 9 * 4, 0.5 * 4]]


def test_their_loss_is_the_one_that_is_minimised(agent, dataset):
    class Shrinking(Stretched):
        def loss(self, distances, gaps):
            return distances.mean()

    grown, shrunk = (fitted(agent, dataset, kind(32)).metric.scale.mean() for kind in (Stretched, Shrinking))
    assert shrunk < 0.01 < grown


@pytest.mark.parametrize("make", [lambda: Stretched(32), Joined, lambda: "quasimetric"])
def test_a_metric_comes_back_with_its_weights_and_steers_routes(agent, dataset, make, tmp_path):
    mine = fitted(agent, dataset, make(), route=True)
    mine.save_pretrained(tmp_path / "agent")
    loaded = TempoAgent.from_pretrained(tmp_path / "agent", metric=make(), device="cpu")
    assert np.array_equal(loaded.plan(OBS, GOALS), mine.plan(OBS, GOALS))
    assert np.array_equal(loaded.steps_to_goal(OBS, GOALS[0]), mine.steps_to_goal(OBS, GOALS[0]))


def test_the_wrong_metric_for_a_folder_is_refused(agent, dataset, tmp_path):
    fitted(agent, dataset, Stretched).save_pretrained(tmp_path / "agent")
    assert "outside_lab" not in (tmp_path / "agent/config.json").read_text()
    for source, metric, message in [
        (tmp_path / "agent", None, "Pass it as metric="),
        (tmp_path / "agent", Stretched(5), "not the one that"),
        ("lewm/tworoom", Stretched(32), "use TempoAgent.fit"),
        ("lewm/tworoom", "quasimetric", "use TempoAgent.fit"),
    ]:
        with pytest.raises(InputError, match=message):
            TempoAgent.from_pretrained(source, metric=metric)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("euclid", "temporal, quasimetric"),
        (torch.nn.Linear(2, 2), r"distance\(here, goal\)"),
        (lambda width: None, "takes latent_dim or nothing"),
        (Stretched(5), r"fails on latents of shape \(..., 32\)"),
        (type("Wide", (Stretched,), {"distance": lambda self, here, goal: here - goal}), "one number a pair"),
        (type("Many", (Stretched,), {"loss": lambda self, distances, gaps: distances}), "must be one number"),
        (
            type("Root", (Stretched,), {"loss": lambda self, distances, gaps: (0 * distances).sqrt().sum()}),
            "not finite",
        ),
    ],
)
def test_a_metric_that_cannot_work_is_named(agent, dataset, metric, message):
    with pytest.raises(InputError, match=message):
        fitted(agent, dataset, metric)


def test_the_sizes_and_rates_are_used_and_saved(agent, dataset, tmp_path):
    sizes = {"metric_width": 8, "metric_dim": 4, "metric_learning_rate": 0.25}
    fitted(agent, dataset, "temporal", **sizes).save_pretrained(tmp_path / "agent")
    loaded = TempoAgent.from_pretrained(tmp_path / "agent")
    assert loaded.parts.metric_settings == MetricSettings(**sizes)
    assert loaded.metric.layers[-1].weight.shape == (4, 8) and loaded.learner.optimiser.defaults["lr"] == 0.25
    hinged = (fitted(agent, dataset, "temporal", hinge_weight=weight).metric for weight in (0, 0.5))
    assert len(set(map(weights_hash, hinged))) == 2


def test_their_metric_on_the_command_line(dataset, in_tmp):
    metric = ["--metric", "outside_lab.stages:Joined", *QUICK_FLAGS]
    schedule = "--offline-steps 5 --online-rounds 1 --round-episodes 2 --steps-per-episode 2 --offset 10"
    data = ["--dataset", str(dataset.path)]
    assert main(["fit", "--model", "lewm/tworoom", *data, *metric, *schedule.split(), "--out", "mine"]) == 0
    assert main(["evaluate", "--model", "mine", *metric, "--windows", "2", "--gif-windows", "0"]) == 0
    departures = Results.load("runs/evaluate").record["departures"]
    assert "Arm TEMPO: its distance is outside_lab.stages.Joined, not the paper's F_phi." in departures
    assert (
        main(
            [
                "diagnose",
                "--model",
                "mine",
                *data,
                *metric,
                "--windows",
                "1",
                "--candidates",
                "5",
                "--offset",
                "10",
            ]
        )
        == 0
    )
    assert {"clock", "steps", "horizon", "ranking"} <= set(load_diagnosis("runs/diagnose"))


@given(st.integers(0, 1000))
def test_the_quasimetric_obeys_the_triangle_inequality(seed):
    torch.manual_seed(seed)
    distance, (a, b, c) = Quasimetric(3, width=16, outputs=8).distance, 3 * torch.randn(3, 50, 3)
    assert (distance(a, c) <= distance(a, b) + distance(b, c) + 1e-5).all() and not distance(a, a).any()


def test_the_quasimetric_learns_the_quicker_pace_and_the_direction():
    def walk(first, last, steps):
        return Track(torch.linspace(first, last, steps + 1)[:, None], 1)

    torch.manual_seed(0)
    metric, (left, right) = Quasimetric(1, width=32, outputs=8), torch.tensor([[-1.0], [1.0]])
    tracks = [walk(-1, 1, 20), walk(-1, 1, 20), walk(-1, 1, 60), walk(1, -1, 70)]
    MetricLearner(metric, LatentBuffer(tracks), settings=MetricSettings(metric_learning_rate=3e-3)).learn(400)
    assert 25 * metric.distance(left, right) < 35 and 25 * metric.distance(right, left) > 55
