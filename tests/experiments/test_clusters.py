"""Slurm, NFS, and login nodes with no simulator."""

import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from tempo_agents.cli import main
from tempo_agents.experiments.reproduction import jobs
from tempo_agents.experiments.reproduction.cells import Cell

import interrupted
from helpers import ROOT, python

pytestmark = pytest.mark.usefixtures("in_tmp")
CELL = Cell("train", "cell", {})


@pytest.fixture
def real_slurm(monkeypatch):
    if "SLURM_CONF" not in os.environ:
        pytest.skip("`.ci/slurm` starts the Slurm that this needs")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/outside"), prepend=os.pathsep)
    monkeypatch.setattr(jobs, "QUEUE_SECONDS", 1)


def steps_logged(folder, tag):
    """By each run that wrote to the folder."""
    runs = (LegacyEventFileLoader(str(file)).Load() for file in sorted(folder.iterdir()))
    return [[one.step for one in run if tag in [value.tag for value in one.summary.value]] for run in runs]


@pytest.mark.slurm
def test_a_sweep_goes_on_through_a_time_limit_and_a_pre_emption(real_slurm, dataset, in_tmp, monkeypatch):
    monkeypatch.setattr("tempo_agents.cli.sweep.run_command", interrupted.run_with_a_requeue)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1")  # as inside another job: srun refuses it beside --mem
    settings = "steps=4 rollout_steps=0 batch_size=4 offline_steps=1 online_rounds=2 round_episodes=1"
    flags = [f"--set={one}" for one in f"{settings} samples=8 elites=2 iterations=1".split()]
    flags += ["--dataset", dataset.name, "--seeds", "0", "--windows", "2", "--out", "sweep"]
    assert main(["sweep", *flags, "--where", "slurm", "--cpus", "1", "--memory", "4"]) == 0

    shown = subprocess.check_output(["scontrol", "--oneliner", "show", "jobs"], text=True)
    restarts = re.findall(rf"JobName=(\w+)-.* Restarts=(\d+) .*WorkDir={in_tmp} ", shown)
    assert dict(restarts) == {"train": "1", "fit": "1", "evaluate": "0"}
    (model,), (agent,) = (in_tmp.glob(f"runs/cells/{command}-*") for command in ("train", "fit"))
    assert steps_logged(model / "tensorboard/joint", "loss/total") == [[0], []]
    assert steps_logged(agent / "tensorboard", "online/success") == [[1], [2]]
    assert (in_tmp / "sweep/report.html").exists()


@pytest.mark.slurm
def test_a_cancelled_job_fails_its_cell_on_a_cluster_with_no_accounting(real_slurm, in_tmp, monkeypatch):
    monkeypatch.setattr(jobs, "NFS_SECONDS", 0)
    sweep = jobs.Sweep(
        in_tmp, jobs.Cluster("slurm", cpus=1, memory=4), interrupted.run_and_be_cancelled, False
    )
    assert sweep.run([CELL])[CELL.name].startswith("It ended with no result.")


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in sleep. `clock.events` has what happens at each second."""

    def sleep(seconds):
        clock.now += seconds > 0
        clock.events.pop(clock.now, lambda: None)()

    clock = SimpleNamespace(now=0, events={}, sleep=sleep, monotonic=lambda: clock.now)
    monkeypatch.setattr(jobs, "time", clock)
    return clock


@pytest.fixture
def queue(in_tmp, monkeypatch):
    """What squeue says. An earlier sweep has left CELL with Slurm, as job 7."""
    (notes := in_tmp / "logs" / CELL.name).mkdir(parents=True)
    (notes / "job").write_text("7")
    answer = SimpleNamespace(returncode=0, stdout="7\n", stderr="")
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(jobs, "subprocess", SimpleNamespace(run=lambda *_, **__: answer))
    return answer


def run_on_slurm(store):
    return jobs.Sweep(store, jobs.Cluster("slurm"), print, False).run([CELL])


@pytest.mark.parametrize(("shows_at", "fails"), [(70, False), (200, True)])
def test_an_output_that_nfs_hides_for_a_minute_is_waited_for(shows_at, fails, clock, queue, in_tmp):
    clock.events = {5: lambda: setattr(queue, "stdout", ""), shows_at: CELL.path(in_tmp).touch}
    assert bool(run_on_slurm(in_tmp)) == fails and clock.now == (100 if fails else 70)


def test_a_failure_is_reported_as_soon_as_its_reason_shows(clock, queue, in_tmp):
    error = in_tmp / "logs" / CELL.name / "error"
    clock.events = {5: lambda: setattr(queue, "stdout", ""), 30: lambda: error.write_text("No room.")}
    assert run_on_slurm(in_tmp) == {CELL.name: "No room."} and clock.now == 30


def test_a_job_is_not_given_up_while_slurm_does_not_answer(clock, queue, in_tmp):
    clock.events = {
        5: lambda: vars(queue).update(returncode=1, stdout=""),
        300: lambda: vars(queue).update(returncode=0),
        310: CELL.path(in_tmp).touch,
    }
    assert not run_on_slurm(in_tmp)


def test_a_job_waits_for_an_input_that_its_node_does_not_see_yet(clock, in_tmp):
    clock.events, started = {60: Path("input").touch}, []
    jobs.Job(lambda _: started.append(clock.now), [], in_tmp / "out", in_tmp, inputs=(in_tmp / "input",))()
    assert started == [60]


def test_a_dry_run_lists_the_cells_whose_simulator_is_missing():
    done = python(
        "import sys; sys.modules['ogbench'] = None\n"
        "from tempo_agents.cli import main\n"
        "assert not main('reproduce table1 table9 --dry-run --tasks pusht cube robocasanav'.split())\n"
        "assert not main('sweep --task reacher --set weight=0 --seeds 0 --dry-run'.split())"
    )
    assert done.returncode == 0, done.stderr
    notes = re.findall(r"^tempo (\w+) --task (\w+) .*?(?:# (\w+) is not installed here)?$", done.stdout, re.M)
    assert {
        ("collect", "pusht", ""),
        ("collect", "cube", "Cube"),
        ("train", "cube", ""),
        ("evaluate", "cube", "Cube"),
        ("collect", "robocasanav", "RoboCasaNav"),
        ("evaluate", "reacher", "Reacher"),
    } <= set(notes)
    assert "# size unknown" in done.stdout and "Not installed here: Cube. This task needs" in done.stdout
