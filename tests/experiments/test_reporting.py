import json
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image

from tempo_agents import TempoAgent, evaluate
from tempo_agents.cli import main, run_command
from tempo_agents.experiments import failures
from tempo_agents.experiments.recording import SIDE
from tempo_agents.experiments.reporting import films
from tempo_agents.experiments.reporting.pages import replay_of
from tempo_agents.experiments.reporting.reports import styles_of
from tempo_agents.experiments.reporting.wording import winners
from tempo_agents.experiments.results import Results

from helpers import QUICK, QUICK_FLAGS, starts

pytestmark = pytest.mark.usefixtures("in_tmp")
SMALL = ["--image-size", "32", "--gif-windows", "0", *QUICK_FLAGS]


def shown_in(folder):
    return json.loads(
        re.search(r'application/json">(.*?)</script>', Path(folder, "report.html").read_text())[1]
    )


def broken_predictor():
    agent = TempoAgent.from_pretrained("lewm/tworoom", **QUICK)
    agent.world_model.action_std.neg_()
    return agent, {}


def starved_search():
    return TempoAgent.from_pretrained("lewm/tworoom", samples=1, iterations=1, elites=1), {}


def blind_encoder():
    agent = TempoAgent.from_pretrained("lewm/tworoom", **QUICK)
    return agent.with_settings(encoder=lambda frames: agent.world_model.encode(torch.zeros_like(frames))), {}


def short_budget():
    return TempoAgent.from_pretrained("lewm/tworoom", preset="fast", clamp=True, execute=2), {"budget": 10}


@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        (broken_predictor, failures.WRONG_MODEL),
        (starved_search, failures.NO_PLAN),
        (blind_encoder, failures.FALSE_ARRIVAL),
        (short_budget, failures.OUT_OF_STEPS),
    ],
)
def test_a_planted_fault_is_named_in_most_failures(plant, cause):
    agent, keywords = plant()
    keywords |= {"split": "train", "skip_solved": True, "image_size": 32, "goal_offset": 40}
    results = evaluate({"x": agent}, "tworoom", windows=16, explain=True, **keywords)
    causes = Counter(filter(None, results.conditions[0]["outcomes"]["x"]["failure"]))
    assert causes.total() >= 6 and causes[cause] > causes.total() / 2, causes
    assert "Why it failed" in str(results) and not agent.keeps_decisions


def test_reaching_a_subgoal_is_no_false_arrival(agent):
    class Here:
        def aim(self, latent, goal):
            return latent

    staying = agent.with_settings(subgoals=Here(), search=lambda problem: torch.zeros(1, 5, 10))
    results = evaluate({"x": staying}, "tworoom-crossroom", windows=1, budget=30, image_size=32, explain=True)
    assert results.conditions[0]["outcomes"]["x"]["failure"] in ([failures.NO_PLAN], [failures.OUT_OF_STEPS])


def test_holding_and_explaining_change_no_first_hit_and_the_error_is_the_tasks(agent):
    plain, held = (
        evaluate({"x": agent}, "tworoom", windows=8, image_size=32, hold=more, explain=more)
        for more in (False, True)
    )
    for arm in ("random", "x"):
        first, last = (run.conditions[0]["outcomes"][arm] for run in (plain, held))
        assert (first["success"], first["steps"]) == (last["success"], last["steps"])
        assert [error < 16 for error in first["final_error"]] == first["success"]
        assert [error < 16 for error in last["final_error"]] == last["success_at_end"]
    assert plain.rows()[2]["success_at_end"] is None


def test_an_arm_that_passes_through_the_goal_does_not_hold_it(agent):
    class Leaving:
        def reset(self):
            self.step = 0
            agent.reset()

        def act(self, obs, goal):
            self.step += 1
            return agent.act(obs, goal) if self.step <= 25 else np.ones((len(obs), 2))

    row = evaluate({"leaving": Leaving()}, "tworoom", windows=8, image_size=32, hold=True).rows()[2]
    assert row["success"] >= 75 and row["success_at_end"] <= 25


def test_a_film_has_the_goal_and_the_frames_and_its_command_replays_the_window():
    assert (
        main(["shifts", "--shift", "door_moved", "--windows", "3", "--explain", "--out", "run", *SMALL]) == 0
    )
    shifted = shown_in("run")[1]
    arm = shifted["arms"][3]
    film, (frames, goals) = arm["films"][2], starts(3, "tempo/TwoRoom-door_moved-v0", goal_offset=75)
    strip = np.asarray(
        Image.open(Path("run", film["frames"])).resize((32 * (len(film["steps"]) + 1), 32)), float
    )
    assert np.abs(strip[:, :32] - goals[2]).mean() < 8 > np.abs(strip[:, 32:64] - frames[2]).mean()
    assert film["steps"][-1] == arm["steps"][2]
    assert Image.open(Path("run", film["imagined"])).size == (SIDE * len(film["plans"]), 3 * SIDE)

    assert main(shlex.split("2".join(shifted["replay"]))[1:]) == 0
    (alone,) = Results.load("runs/shifts").conditions
    assert (alone["label"], alone["outcomes"]["TEMPO"]["final_error"]) == (
        shifted["label"],
        arm["final_error"][2:],
    )
    clean, moved = (row for row in Results.load("run").rows() if row["arm"] == "TEMPO")
    assert clean["vs_clean"] is None and moved["vs_clean"] == pytest.approx(
        moved["success"] - clean["success"]
    )


def test_failures_are_kept_first_within_the_size(tmp_path, monkeypatch):
    monkeypatch.setattr(films, "MOST_BYTES", 9)
    kept = films.Films()
    for window, failed in enumerate([False, False, True, False, True]):
        kept.add(("c", "arm", window), failed, {"frames": "AAAA"})  # three bytes
    assert sorted(window for *_, window in kept.write(tmp_path)) == [0, 2, 4]


def test_no_two_of_twelve_arms_share_a_colour():
    styles = styles_of([f"arm {number}" for number in range(12)])
    assert len({style["color"] for style in styles.values()}) == 12 + 2


def test_a_sweep_of_the_planner_pools_its_seeds_and_runs_nothing_twice(capsys):
    flags = [
        "sweep",
        "--set",
        "iterations=1,2",
        "--task",
        "wall",
        "--seeds",
        "0",
        "1",
        "--windows",
        "3",
        "--where",
        "inline",
    ]
    assert main(flags) == 0 and "the planner's seed" in capsys.readouterr().out
    rows = json.loads(Path("runs/sweep/sweep.json").read_text())["rows"]
    for iterations, row in zip((1, 2), rows, strict=True):
        runs = [Results.load(Path("runs/cells", cell)) for cell in row["cells"]]
        settings = [run.record["arms"]["TEMPO"]["settings"] for run in runs]
        assert [(one["iterations"], one["seed"]) for one in settings] == [(iterations, 0), (iterations, 1)]
        low, high = sorted(run.rows()[2]["success"] for run in runs)
        assert (row["mean"], row["standard_error"]) == pytest.approx(((low + high) / 2, (high - low) / 2))
        assert row["mean_low"] <= row["mean"] <= row["mean_high"] > row["mean_low"] + 50  # of three episodes
    links = re.findall(
        r'href="(.*?)"', (shutil.copytree("runs/sweep", Path("copy")) / "report.html").read_text()
    )
    assert len(links) == 5 and all(Path("copy", link).exists() for link in links)
    assert main([*flags, "--out", "copy", "--overwrite"]) == 0
    assert main([*flags, "--dry-run"]) == 0 and "0 cells to run" in capsys.readouterr().out
    assert main(["compare", *(f"runs/cells/{cell}" for row in rows for cell in row["cells"])]) == 0
    assert capsys.readouterr().out.count("runs/cells/") == 3


def test_a_sweep_stops_if_its_model_is_replaced(agent, monkeypatch, capsys):
    def run_and_replace(argv):
        run_command(argv)
        agent.with_settings(seed=1).save_pretrained("agent", overwrite=True)

    agent.save_pretrained("agent")
    monkeypatch.setattr("tempo_agents.cli.sweep.run_command", run_and_replace)
    assert (
        main(["sweep", "--set", "iterations=1", "--windows", "1", "--model", "agent", "--where", "inline"])
        == 2
    )
    assert "agent has changed" in capsys.readouterr().err and not list(Path().glob("runs/cells/evaluate*"))


def test_a_replay_in_python_keeps_every_option_that_changes_the_episode():
    options = {"hold": True, "explain": True, "online_rounds": 2, "adapt_rounds": 3}
    results = evaluate({}, "tworoom-blur", windows=1, budget=1, image_size=32, **options)
    line = "0".join(replay_of(results.record, results.conditions[0]))
    again = eval(line, {"evaluate": evaluate, "arms": {}})
    assert options.items() <= again.record.items() and again.conditions == results.conditions


@pytest.mark.parametrize(
    ("wins", "said"),
    [
        ((0, 1, 2, 10), "b did best, with 10 of 10 goals reached: 80.0 points ahead of a (95% interval +"),
        ((0, 1, 5, 6), "so the lead may be chance"),
        ((0, 1, 7, 7), "a and b tied, with 7 of 10 goals reached: 60.0 points ahead of random"),
        ((9, 1, 2, 3), "do-nothing did best"),
    ],
)
def test_the_opening_sentence_names_the_winner(wins, said):
    arms = zip(("do-nothing", "random", "a", "b"), wins, strict=True)
    outcomes = {arm: {"success": [one < count for one in range(10)]} for arm, count in arms}
    condition = {"label": "x", "windows": [{"episode_seed": one} for one in range(10)], "outcomes": outcomes}
    assert said in next(winners(Results({"conditions": [condition]})))


def test_tied_lines_both_show():
    styles, figure = styles_of(arms := ["do-nothing", "random", "a", "b", "c"]), Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    for arm in arms:
        axes.plot([0, 1], [0, 0], **styles[arm])
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba())[:, 50:-50, :3] / 255
    assert all((np.abs(pixels - to_rgb(styles[arm]["color"])).max(-1) < 0.1).sum() > 50 for arm in "abc")


@pytest.mark.parametrize(
    ("setting", "commands"),
    [
        ("max-gap=50,75", {"collect": 1, "fit": 4, "evaluate": 4}),
        ("metric=temporal,quasimetric", {"collect": 1, "fit": 4, "evaluate": 4}),
        ("augment=true,False", {"collect": 1, "train": 4, "fit": 4, "evaluate": 4}),
    ],
)
def test_a_sweep_starts_at_the_first_command_that_its_setting_changes(setting, commands, capsys):
    assert main(["sweep", "--set", setting, "--seeds", "0", "1", "--dry-run"]) == 0
    assert Counter(line.split()[1] for line in capsys.readouterr().out.splitlines()[:-1]) == commands


def test_a_sweep_of_training_runs_to_its_table(dataset, capsys):
    settings = [
        "steps=2",
        "batch_size=4",
        "offline_steps=1",
        "online_rounds=0",
        "iterations=1",
        "augment=True,False",
    ]
    flags = [word for one in settings for word in ("--set", one)]
    assert (
        main(
            [
                "sweep",
                *flags,
                "--seeds",
                "0",
                "--windows",
                "1",
                "--dataset",
                str(dataset.path),
                "--where",
                "inline",
            ]
        )
        == 0
    )
    assert "the training seed" in capsys.readouterr().out
    assert {
        TempoAgent.from_pretrained(one).provenance["train"]["augment"]
        for one in Path().glob("runs/cells/fit-*")
    } == {True, False}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give a setting"),
        ("--set weight", "Write each --set once"),
        ("--set wieght=1", "Unknown setting"),
        ("--set weight=0,x", "takes a number"),
        ("--set metric=typo", "Unknown metric"),
        ("--set rollouts=0,8", "Add --prior"),
        ("--set samples=50,100 --prior", "Leave out --prior"),
        ("--set weight=0,2", "from 0 to 1"),
        ("--set steps=5 --model lewm/wall", "leave out --model"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_runs(flags, message, capsys, in_tmp):
    assert main(["sweep", *flags.split()]) == 2
    assert message in capsys.readouterr().err and not list(in_tmp.iterdir())
