import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from tempo_agents import InputError, TempoAgent
from tempo_agents.cli import main
from tempo_agents.experiments.diagnostics import diagnosis, probes, ranking
from tempo_agents.experiments.diagnostics.diagnosis import Probing, diagnose
from tempo_agents.metric import TemporalMetric, Track
from tempo_envs.batch import EnvBatch

from helpers import QUICK_FLAGS, interrupt_call


def mapping(agent, axis):
    """The agent, with an F_phi that reads one axis of the latent."""
    metric = TemporalMetric(32)
    metric.forward = lambda latents: latents[..., axis, None]
    return TempoAgent(replace(agent.parts, metric=metric), agent.settings, agent.device)


def walks():
    """Axis 0 is a clock, and axis 1 a place that moves at the clock's pace from anywhere."""
    latents = torch.zeros(60, 20, 32)
    latents[..., 0] = torch.arange(20) / 5
    latents[..., 1] = latents[..., 0] + 10 * torch.randn(60, 1, generator=torch.Generator().manual_seed(0))
    return [Track(one, 5) for one in latents]


def test_the_probe_tells_a_clock_from_a_distance_though_both_count_steps(agent):
    clock, place = (probes.clock_probe(mapping(agent, axis), walks()) for axis in (0, 1))
    assert clock["same_index"] == 0 and clock["index_from_map"] == pytest.approx(1, abs=0.01)
    assert place["same_index"] > 5 and place["index_from_map"] < 0.1 and place["index_from_latent"] > 0.9
    assert clock["same_episode"] == pytest.approx(1) == pytest.approx(place["same_episode"], abs=1e-4)
    for axis in (0, 1):
        steps = probes.step_probe(mapping(agent, axis), walks())
        assert steps["rho"] > 0.99 and steps["error"] < 1e-4 and steps["steps"] == list(range(5, 80, 5))


def test_the_shipped_agent_is_no_clock_counts_steps_and_predicts(agent, dataset):
    found = diagnose(agent, dataset=dataset, probing=Probing(("clock", "steps", "horizon")))
    assert found["clock"]["same_index"] > found["clock"]["same_episode"]
    assert (found["steps"]["train"]["episodes"], found["steps"]["held_out"]["episodes"]) == (36, 4)
    assert found["steps"]["train"]["rho"] > found["steps"]["train"]["latent_rho"] > 0
    errors = found["horizon"]
    assert errors["predictor"][0] < errors["predictor"][4] < errors["standing_still"][4] / 3


def test_rankings_figures_by_hand():
    order = list(range(10))
    mixed = {"latent": order, "temporal": order[::-1], "realised": order, "success": [False] * 6 + [True] * 4}
    found = ranking.ranking_figures([mixed, {**mixed, "success": [True] * 10}])
    assert (found["latent_top"], found["temporal_top"], found["best_top"], found["success"]) == (
        50,
        90,
        90,
        70,
    )
    assert found["temporal_rho"] == pytest.approx(0.8528, abs=1e-4) == -found["latent_rho"]
    assert found["realised_rho"] == pytest.approx(1) and found["mixed_windows"] == 1


def test_each_candidate_is_really_executed(agent):
    with EnvBatch("tempo/TwoRoom-crossroom-v0", budget=30, **agent.env_kwargs) as envs:
        trial = ranking.run_trial(agent.with_settings(clip=True), envs, 0, 12, 1)
    assert probes.rank_correlation(trial["latent"], trial["realised"]) > 0.7
    assert len(set(trial["realised"])) == 12 and trial["latent"] != trial["temporal"]


def test_the_command_resumes_and_writes_plots_with_readings(in_tmp, monkeypatch, capsys):
    flags = [
        "diagnose",
        "--frames",
        "100",
        "--windows",
        "2",
        "--candidates",
        "5",
        "--offset",
        "15",
        *QUICK_FLAGS,
    ]
    calls = interrupt_call(monkeypatch, diagnosis.ranking, "run_trial", 2)
    assert main(flags) == 130 and main(flags) == 0 and [call[2] for call in calls] == [0, 1, 1]
    report, printed = (in_tmp / "runs/diagnose/report.md").read_text(), capsys.readouterr().out
    for part in diagnosis.PARTS:
        assert f"![]({part}.png)" in report and (in_tmp / f"runs/diagnose/{part}.png").stat().st_size > 5000
    assert "TEMPO should help if" in report and "Is F_phi a distance, or a clock?" in printed
    assert np.shape(
        [
            one["success"]
            for one in json.loads((in_tmp / "runs/diagnose/diagnosis.json").read_text())["ranking"]["trials"]
        ]
    ) == (2, 5)
    assert main([*flags, "--out", "runs/diagnose"]) == 2


def test_a_part_that_cannot_run_is_refused(agent, dataset):
    with pytest.raises(InputError, match="clock needs two episodes"):
        diagnose(agent, dataset=list(dataset.read([0])), probing=Probing(("clock",)))
