"""`tempo shifts`: its conditions, several severities, and the marks on what an agent has seen."""

import shlex

import pytest

from tempo_agents import TempoAgent, evaluate
from tempo_agents.cli import evaluate as evaluate_command
from tempo_agents.cli import main, shifts
from tempo_agents.experiments.conditions import Condition
from tempo_agents.experiments.evaluation import Run
from tempo_agents.experiments.reporting.pages import replay_of
from tempo_agents.experiments.reporting.severity import severity_curves
from tempo_agents.experiments.reporting.shift_grid import shift_grids
from tempo_agents.experiments.results import RESULT_FOLDER, Results
from tempo_datasets import InputError
from tempo_envs.tasks.kitchen.simulators import KitchenSimulator

from helpers import QUICK
from toy_kitchen import stand_in_for_robocasa

RUN_CELLS = evaluate_command.Command.run_cells
FLOORS_ONLY = "--task wall --model none --offset 3 --windows 2 --image-size 32"


@pytest.fixture
def cells(monkeypatch, in_tmp):
    """The shift and severity of each condition that a command asks for. None is run."""
    asked = []

    def note(self, command, out, cells, rounds):
        asked.extend((cell.get("shift"), cell["severity"]) for cell in cells)
        out.mkdir(parents=True)

    monkeypatch.setattr(evaluate_command.Command, "run_cells", note)
    return asked


def test_with_no_shift_named_the_papers_run(cells):
    assert main(["shifts", "--severity", "0.5"]) == 0
    usual = ("blur", "colour_jitter", "larger_agent", "door_moved")
    assert cells == [(None, 1), *((shift, 0.5) for shift in usual)]


def test_several_severities_of_a_combination_are_drawn_and_can_be_replayed(in_tmp, cells, monkeypatch):
    with monkeypatch.context() as real:
        real.setattr(evaluate_command.Command, "run_cells", RUN_CELLS)
        assert main(f"shifts {FLOORS_ONLY} --shift noise+blur --severity 2 0.5 --out run".split()) == 0
    results = Results.load("run")
    assert [one["label"] for one in results.conditions] == [
        "wall, offset 3",
        "wall-blur+noise, severity 2, offset 3",
        "wall-blur+noise, severity 0.5, offset 3",
    ]
    curve = severity_curves(results)["wall-blur+noise, offset 3"]["random"]
    assert [(severity, row["severity"]) for severity, row in curve.items()] == [(0, None), (0.5, 0.5), (2, 2)]
    assert 'src="severity.png"' in (in_tmp / "run/report.html").read_text()
    assert (in_tmp / "run/severity.png").is_file() and not RESULT_FOLDER.strangers_in(in_tmp / "run")
    (grid,) = shift_grids({"wall": results})
    assert grid.table[0] == ["task", "clean", "blur+noise at 2", "blur+noise at 0.5"]

    before, _ = replay_of(results.record, results.conditions[2])
    assert main([*shlex.split(before)[1:], "1"]) == 0 and cells == [("blur+noise", 0.5)]
    assert (
        "shift='blur+noise', severity=0.5"
        in replay_of(results.record | {"command": None}, results.conditions[2])[1]
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{FLOORS_ONLY} --shift blur --severity 1 1.0", "given twice"),
        (f"{FLOORS_ONLY} --shift blur+noise noise+blur", "given twice"),
        (f"{FLOORS_ONLY} --severity", "needs a value"),
        ("--task all --shift blur heavier_arm+camera_shift", "No task has all of heavier_arm+camera_shift"),
    ],
)
def test_bad_flags_are_refused(in_tmp, capsys, flags, message):
    assert main(["shifts", *flags.split()]) == 2 and message in capsys.readouterr().err


def test_cells_are_marked_where_an_agent_trained_on_their_like(agent):
    augmented = TempoAgent.from_pretrained("lewm/tworoom", device="cpu", **QUICK)
    augmented.provenance["train"]["augment"] = True
    view = {"image_size": 32, "goal_offset": 2}
    conditions = [
        Condition.of("tworoom", {**view, "shift": one}) for one in (None, "jpeg", ["noise", "blur"])
    ]
    results = Run({"plain": agent, "augmented": augmented}, [0]).on(conditions, None)
    marked = [(row["condition"], row["arm"], row["seen"]) for row in results.rows() if row["seen"]]
    assert marked == [("tworoom-blur+noise, offset 2", "augmented", "blur")]
    assert str(results).count("seen in training") == str(results).count("same family as blur.") == 1
    *_, plain, seen = shift_grids({"tworoom": results})
    assert [[cell.endswith("*") for cell in grid.table[1][1:]] for grid in (plain, seen)] == [
        [False, False, False],
        [False, False, True],
    ]


def test_a_combination_in_a_tasks_name_reaches_the_arms():
    class Watcher:
        def reset(self):
            self.frames = []

        def act(self, frames, goals):
            self.frames.append(frames)
            return [[0, 0]]

    evaluate(
        {"watcher": (watcher := Watcher())}, "wall-delay+occlusion", windows=1, severity=5, goal_offset=2
    )
    assert watcher.frames and all((frames == 128).all() for frames in watcher.frames)


@pytest.mark.parametrize("installed", [False, True])
def test_all_tasks_take_in_robocasas_where_it_is_installed(in_tmp, monkeypatch, capsys, installed):
    def absent(self):
        raise InputError("This task needs RoboCasa.")

    monkeypatch.setattr(KitchenSimulator, "require_install", absent)
    if installed:
        stand_in_for_robocasa(monkeypatch)
    tasks = {name: shifts.BUILT_IN[name] for name in ("Wall", "RoboCasaNav")}
    monkeypatch.setattr(shifts, "BUILT_IN", tasks)
    monkeypatch.setattr(shifts, "NAMES", ())
    flags = (
        "--shift noise --shifted-only --route --offset 20 --budget 2 --windows 1 --image-size 32 --out run"
    )
    assert main(["shifts", "--task", "all", *flags.split()]) == 0
    assert {one.name for one in (in_tmp / "run").glob("*/")} == {"wall", *["robocasanav"] * installed}
    assert ("Leaving out RoboCasaNav" in capsys.readouterr().out) != installed
