import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tempo_agents import InputError, TempoAgent, evaluate
from tempo_agents.experiments import evaluation, online
from tempo_agents.experiments.arms import paper_arms
from tempo_agents.experiments.comparison import compare
from tempo_agents.experiments.results import Results
from tempo_agents.metric import MetricSettings
from tempo_agents.world_models.protocol import weights_hash

from helpers import interrupt_call

SMALL = {"image_size": 32, "windows": 5}


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_outcomes_depend_on_none_of_the_number_of_envs_the_workers_and_the_stride(agent):
    first, *others = (
        evaluate(paper_arms(agent), "tworoom-colour_jitter", **SMALL, **keywords).conditions[0]
        for keywords in ({"num_envs": 1}, {"num_envs": 3, "workers": 2}, {"num_envs": 50, "frame_stride": 1})
    )
    assert list(first["outcomes"]) == ["do-nothing", "random", "flat", "TEMPO"]
    assert len(set(first["outcomes"]["TEMPO"]["steps"])) > 2
    for other in others:
        assert (other["outcomes"], other["windows"]) == (first["outcomes"], first["windows"])


def test_the_floors_match_the_published_ones():
    nothing, random = evaluate({}, "tworoom", windows=150, image_size=32, frame_stride=50).rows()
    assert nothing["success"] == pytest.approx(nothing["solved_at_start"])
    assert nothing["success_low"] < 8.8 < nothing["success_high"]
    assert random["success_low"] < 26 < random["success_high"]


def test_an_arm_is_given_frames_and_nothing_else():
    calls = []

    class Nosy:
        def reset(self, *args, **kwargs):
            assert not args and not kwargs

        def act(self, *args, **kwargs):
            calls.append(([(one.shape, one.dtype) for one in args], kwargs))
            return np.zeros((5, 2))

    evaluate({"nosy": Nosy()}, "tworoom", budget=3, **SMALL)
    assert calls == [([((5, 32, 32, 3), np.uint8)] * 2, {})] * 3


def test_the_files_of_a_run(agent, tmp_path):
    out, name = tmp_path / "run", "=_$\\x$(1)"
    arms = {**paper_arms(agent), name: agent.with_settings(clip=True)}
    results = evaluate(arms, "tworoom-larger_agent", out=out, gif_windows=2, **SMALL)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert Results.load(out).rows() == results.rows()

    record = json.loads((out / "results.json").read_text())
    tempo = record["arms"]["TEMPO"]
    assert tempo["world_model_sha256"] == weights_hash(agent.world_model)
    assert tempo["metric_sha256"] == weights_hash(agent.metric) and tempo["settings"]["samples"] == 40
    assert {"tempo-agents", "torch", "stable-worldmodel"} <= set(record["versions"])
    topics = {text.split(":")[0] for text in record["departures"]}
    assert {"Model size", "Data", "Online rounds", "Seeds", "Planner", "Shifts", "Frames"} <= topics

    summary, windows = read_csv(out / "summary.csv"), read_csv(out / "windows.csv")
    assert [row["arm"] for row in summary][2:] == ["flat", "TEMPO", f"'{name}"]
    for row in summary:
        own = [one for one in windows if one["arm"] == row["arm"]]
        steps = [int(one["steps"]) for one in own if one["success"] == "True"]
        assert len(own) == 5 and float(row["success"]) == 20 * len(steps)
        assert row["median_steps"] == (f"{np.median(steps):g}" if steps else "")
    assert float(summary[3]["vs_baseline"]) == float(summary[3]["success"]) - float(summary[2]["success"])

    board = EventAccumulator(str(out / "tensorboard")).Reload()
    curve = board.Scalars("tworoom-larger_agent, offset 25/TEMPO")
    assert (len(curve), curve[0].value, curve[-1].value) == (51, 0, float(summary[3]["success"]))
    with (
        Image.open(out / "tworoom-larger_agent-offset-25.gif") as gif,
        Image.open(out / "curves.png") as curves,
    ):
        assert gif.width // 224 == 4 and gif.n_frames > 2 and curves.width > 400

    with pytest.raises(InputError, match="exists"):
        evaluate(arms, "tworoom", out=out, **SMALL)
    evaluate({}, "tworoom", out=out, overwrite=True, **SMALL)
    assert not list(out.glob("*.gif"))


def test_repeated_windows_and_a_flat_arm_by_another_name_are_declared(agent, dataset):
    arms = {"TEMPO": agent.with_settings(weight=0)}
    results = evaluate(arms, "tworoom", dataset=dataset.path, image_size=32, windows=12)
    assert "of 12, from 4 episodes" in str(results) and "Planner: weight=0" in str(results)


def test_a_stopped_run_resumes(agent, tmp_path, monkeypatch):
    def run(**keywords):
        return evaluate({"TEMPO": agent}, "tworoom", num_envs=3, **SMALL, **keywords)

    unbroken = run()
    calls = interrupt_call(monkeypatch, evaluation, "roll_out", 5)
    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert run(out=tmp_path / "run").conditions == unbroken.conditions
    assert len(calls) == 6 + 1


def test_learning_under_a_shift_uses_a_copy_and_train_windows(agent, monkeypatch):
    agent = TempoAgent(
        replace(agent.parts, metric_settings=MetricSettings(steps_per_episode=1)),
        agent.settings,
        agent.device,
    )
    rounds = interrupt_call(monkeypatch, online, "roll_out", -1)
    before = weights_hash(agent.metric)
    results = evaluate(paper_arms(agent), "tworoom-door_moved", online_rounds=1, goal_offset=10, **SMALL)
    ((_, envs, windows),) = rounds
    spec = envs._envs[0].spec
    assert len(windows) == 50 and spec.kwargs["split"] == "train" and "door_moved" in spec.id
    (learned,) = results.conditions[0]["learned_metric_sha256"].items()
    assert learned[0] == "TEMPO" and learned[1] != before == weights_hash(agent.metric)
    assert "learned online under the shift" in str(results)


def test_compare_pairs_by_window(agent):
    a = evaluate({"x": agent}, "tworoom", image_size=32, windows=[0, 1, 2, 3, 4])
    b = evaluate({"y": agent}, "tworoom", image_size=32, windows=[4, 3, 2, 1, 0], num_envs=2)
    assert compare(a, b, ("x", "y"))[0]["p"] == compare(a, b, ("random", "random"))[0]["p"] == 1
    (row,) = compare(a, b, ("x", "random"))
    assert (row["difference"], row["difference_low"]) == (
        a.rows()[2]["vs_random"],
        a.rows()[2]["vs_random_low"],
    )
    with pytest.raises(InputError, match="share no arm"):
        compare(a, b)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"goal_offset": 6}, "A has the conditions"),
        ({"budget": 9}, "budget is 10 in A and 9 in B"),
        ({"split": "train"}, "split is eval in A and train in B"),
        ({"severity": 2}, "severity is 1.0 in A and 2.0 in B"),
        ({"windows": range(1, 6)}, "windows differ"),
    ],
)
def test_compare_refuses_unlike_runs(change, message):
    a, b = (evaluate({}, "tworoom-blur", **{**SMALL, "goal_offset": 5, **more}) for more in ({}, change))
    with pytest.raises(InputError, match=message):
        compare(a, b, ("random", "random"))


def test_bad_arms_and_windows(agent):
    for arms, keywords, message in [
        ({"random": agent}, {}, "other than"),
        ({"mine": object()}, {}, "act.*reset"),
        (agent, {}, "by name"),
        ({"mine": agent.with_settings().train()}, {}, r"Call eval\(\)"),
        ({}, {"windows": [1, 1]}, "twice"),
        ({}, {"windows": 0}, "at least 1"),
        ({}, {"windows": 10**9}, "100,000"),
        ({}, {"offset": 50}, "Unknown keyword 'offset'.*goal_offset"),
        ({}, {"online_rounds": 1}, "under a shift"),
        ({"mine": agent}, {"frame_stride": 10}, "skip frames that an arm reads"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(arms, "tworoom", **keywords)
