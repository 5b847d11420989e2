import json
import logging
import runpy
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from tempo_agents import TempoAgent
from tempo_agents.cli import COMMANDS, main
from tempo_agents.experiments.evaluation import Run
from tempo_agents.experiments.results import Results
from tempo_agents.making.recipes import RECIPES, AgentRecipe
from tempo_agents.making.schedule import Schedule
from tempo_agents.world_models.recipe import Distillation, Recipe
from tempo_datasets import EpisodeFile
from tempo_envs.collection import Collection, collect

from helpers import QUICK, QUICK_FLAGS, ROOT, interrupt_call

pytestmark = pytest.mark.usefixtures("in_tmp")
SMALL = ["--windows", "2", "--image-size", "32", "--gif-windows", "1", *QUICK_FLAGS]


def run_script(name, flags, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *flags])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(ROOT / "scripts" / name), run_name="__main__")
    return stop.value.code


def test_every_command_and_script_has_help(monkeypatch, capsys):
    for script in (ROOT / "scripts").glob("*.py"):
        assert run_script(script.name, ["--help"], monkeypatch) == 0
    for command in COMMANDS:
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])
        assert f"tempo {command}" in capsys.readouterr().out


def test_collect_train_fit_evaluate_compare(capsys, in_tmp):
    assert main(["collect", "--episodes", "10", "--workers", "1"]) == 0
    assert main(["train", "--steps", "5", "--batch-size", "8"]) == 0
    assert (
        main(["fit", "--offline-steps", "5", "--online-rounds", "1", "--round-episodes", "1", *QUICK_FLAGS])
        == 0
    )
    history = TempoAgent.from_pretrained("runs/lewm-tworoom").provenance
    assert history["train"]["command"] == "tempo train --steps 5 --batch-size 8"
    assert list((in_tmp / "runs/lewm-tworoom/tensorboard").iterdir())

    assert main(["evaluate", "--model", "runs/lewm-tworoom", "--offset", "10", "20", *SMALL]) == 0
    assert main(["evaluate", "--offset", "10", "20", *SMALL]) == 0
    capsys.readouterr()
    assert main(["compare", "runs/evaluate", "runs/evaluate-2/results.json", "--out", "pairs.csv"]) == 0
    assert capsys.readouterr().out.count("TEMPO (lewm/tworoom, compact)") == 2
    assert len((in_tmp / "pairs.csv").read_text().splitlines()) == 1 + 2 * 2


def test_eval_shifts_runs_clean_and_shifted_at_offset_75(monkeypatch):
    assert run_script("eval_shifts.py", ["--shift", "color_jitter", *SMALL], monkeypatch) == 0
    clean, shifted = Results.load("runs/shifts").conditions
    assert (clean["label"], shifted["label"]) == ("tworoom, offset 75", "tworoom-colour_jitter, offset 75")
    assert clean["windows"] == shifted["windows"]


def test_shifts_on_all_tasks_covers_those_that_have_the_shift_and_resumes(in_tmp, monkeypatch):
    line = ["shifts", "--task", "all", "--shift", "larger_agent", "--model", "pldm", *SMALL]
    monkeypatch.setattr("tempo_agents.cli.shifts.NAMES", ("pldm/tworoom",))
    runs = interrupt_call(monkeypatch, Run, "on", 2)
    assert (main(line), main(line), len(runs)) == (130, 0, 3)
    assert [path.name for path in (in_tmp / "runs").iterdir()] == ["shifts"]
    last = {path.name: Results.load(path).rows()[-1] for path in (in_tmp / "runs/shifts").glob("*/")}
    assert set(last) == {"tworoom", "pusht"}
    assert (last["tworoom"]["model"], last["pusht"]["arm"]) == ("pldm/tworoom", "random")


def test_a_line_is_said_once_when_a_library_has_set_up_logging(monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger(), "handlers", [logging.StreamHandler()])
    assert main(["evaluate", *SMALL]) == 0
    assert capsys.readouterr().err.count("is a compact model") == 1


def test_ctrl_c_inside_a_finaliser_still_stops_the_command(monkeypatch, capsys):
    class Finalised:
        def __del__(self):
            raise KeyboardInterrupt

    def command(argv):
        Finalised()
        for _ in range(3000):
            time.sleep(0.01)

    monkeypatch.setattr("tempo_agents.cli.run_command", command)
    assert main(["collect"]) == 130 and "Traceback" not in capsys.readouterr().err


def test_make_follows_a_names_recipe_to_the_end(monkeypatch, capsys):
    schedule = Schedule(3, 0, prior_steps=2, decoder_steps=0)
    made = AgentRecipe("Wall", Collection(10), Recipe("pldm", steps=5, batch_size=8), schedule)
    made = replace(made, distillation=Distillation(steps=2), settings={"weight": 0.25, **QUICK})
    monkeypatch.setitem(RECIPES, "best/wall", replace(made, other_data={"prior": Collection(11)}))
    monkeypatch.setattr("tempo_agents.making.trial.MOST_WINDOWS", 10)
    assert main(["make", "best/wall"]) == 0
    best = TempoAgent.from_pretrained("runs/best-wall")
    history, train = best.provenance, best.provenance["train"]
    assert (train["data"]["episodes"], train["steps"], train["objective"]) == (10, 5, "pldm")
    assert (history["fit"]["offset"], history["prior"]["data"]["episodes"]) == (40, 11)
    assert best.settings.weight == 0.25 and train["distillation"]["steps"] == 2
    assert history["at_the_floor"] and "does not beat its floor" in capsys.readouterr().out

    # Nothing that an earlier run fitted is taken for this one's.
    monkeypatch.setitem(RECIPES, "best/wall", replace(made, schedule=replace(schedule, prior_steps=1)))
    assert main(["make", "best/wall", "--seed", "1"]) == 0
    other = TempoAgent.from_pretrained("runs/best-wall-seed1").provenance
    assert other["train"]["seed"] == other["fit"]["seed"] == other["train"]["distillation"]["seed"] == 1
    assert other["train"]["data"] == train["data"] and other["prior"]["steps"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dance", "demo, collect"),
        ("evaluate --task chess", "tworoom, tworoom-crossroom, pusht"),
        ("evaluate --task nowhere:Env-v0", "Cannot import nowhere"),
        ("evaluate --task Pendulum-v1", "register_task"),
        ("evaluate --model lewm/chess", "lewm/tworoom, lewm/pusht"),
        ("evaluate --offset 500", "longer than any episode"),
        ("evaluate --offset 25 25", "twice"),
        ("evaluate --samples 5", "elites=30 is more than samples=5"),
        ("evaluate --windows 0", "at least 1"),
        ("evaluate --arm mine", "name=package:factory"),
        ("evaluate --arm mine=json:nothing", "no attribute 'nothing'"),
        ("evaluate --arm mine=json:loads", "with no arguments"),
        ("evaluate --arm mine=./my.py:make", "not a path"),
        ("evaluate --task ./my.py:Env-v0", "not a path"),
        ("evaluate --severity 3", "need a shift"),
        ("collect --frame-stride 200", "at most an episode's 100"),
        ("fit --model lewm/tworoom --task tworoom-blur", "plain task"),
        ("compare a b --out a/results.json", ".csv"),
        ("evaluate --dataset nothing.h5", "no data set"),
        ("shifts --shift fog", "blur, colour_jitter, larger_agent, door_moved"),
        ("shifts --task all --shift fog", "camera_shift, doubled_actions"),
        ("shifts --task all --model runs/mine", "lewm, pldm"),
        ("make lewm/chess", "lewm/tworoom"),
        ("shifts --online-rounds 2", "--learn-online"),
        ("collect --task tworoom-blur", "plain task"),
        ("collect --image-size 0", "at least 1"),
        ("train", "tempo collect"),
        ("train --objective dino", "lewm, pldm"),
        ("fit", "tempo train"),
        ("compare a b", "does not exist"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(line, message, capsys, in_tmp):
    with pytest.raises(SystemExit, match="2"):  # tyro exits by itself
        sys.exit(main(line.split()))
    assert message in " ".join(capsys.readouterr().err.split())
    assert not list(in_tmp.iterdir())


def test_results_that_are_newer_or_incomplete(capsys, in_tmp):
    assert main(["evaluate", "--model", "none", "--out", "run", *SMALL]) == 0
    record = json.loads((in_tmp / "run/results.json").read_text())
    for change, message in [({"format_version": 2}, "newer"), ({"conditions": [{}]}, "incomplete")]:
        (in_tmp / "changed.json").write_text(json.dumps({**record, **change}))
        assert main(["compare", "run", "changed.json"]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(("how", "workers"), [("SIGKILL", "2"), ("SIGINT", "1")])
@pytest.mark.slow
def test_a_killed_collection_resumes_to_the_same_episodes(how, workers, in_tmp):
    flags = ["collect", "--episodes", "200", "--frame-stride", "50", "--out", "data.h5", "--workers"]
    process = subprocess.Popen(
        [sys.executable, "-m", "tempo_agents", *flags, workers],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    while not (shards := list(in_tmp.glob("data.h5.partial-*/*.h5"))):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(getattr(signal, how))
    assert b"Traceback" not in process.communicate(timeout=120)[1]  # which returns once no worker is left
    assert not (in_tmp / "data.h5").exists() and len(EpisodeFile(shards[0])) == 50

    assert main([*flags, "1"]) == 0
    assert [path.name for path in in_tmp.iterdir()] == ["data.h5"]
    unbroken = collect("tworoom", "unbroken.h5", Collection(120, frame_stride=50), workers=1)
    resumed = EpisodeFile("data.h5")
    assert len(resumed) == 200
    for ours, theirs in zip(resumed.read(range(120)), unbroken.read(range(120)), strict=True):
        assert np.array_equal(ours.frames, theirs.frames) and np.array_equal(ours.actions, theirs.actions)
    assert main([*flags, "1"]) == 2
