import copy
import csv
import importlib
import inspect
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tyro

from tempo_agents import InputError
from tempo_agents.cli import main
from tempo_agents.experiments import evaluation
from tempo_agents.experiments.reporting import animation
from tempo_agents.experiments.reporting.markup import latex_text, markdown_text
from tempo_agents.experiments.reproduction import jobs
from tempo_agents.experiments.reproduction.cells import Cell, Input, still_needed
from tempo_agents.experiments.reproduction.expansion import Expansion
from tempo_agents.experiments.reproduction.paper import TITLES, lines_of
from tempo_agents.experiments.reproduction.pooling import pooled_success
from tempo_agents.experiments.reproduction.protocol import Protocol
from tempo_agents.planning.settings import SearchSettings

from helpers import QUICK_FLAGS, interrupt_call

pytestmark = pytest.mark.usefixtures("in_tmp")
posix = pytest.mark.skipif(sys.platform == "win32", reason="submitit needs POSIX signals")
SMALL = ["--tasks", "wall", "--objectives", "lewm", "--groups", "2", "--group-windows", "2", *QUICK_FLAGS]
INLINE = [*SMALL, "--where", "inline"]


def cells_of(*tables, store=Path("cells"), **protocol):
    entries = Expansion(Protocol(**protocol)).entries(lines_of(tables))
    return still_needed([cell for entry in entries for cell in entry.cells], store)


def figures_in(folder):
    return list(csv.DictReader(Path(folder, "figures.csv").read_text(encoding="utf-8").splitlines()))


def test_the_papers_figures_add_up_to_its_own_averages():
    lines = lines_of(["all"])
    assert {line.table for line in lines} == set(TITLES)
    for table, objective, row, measure, mean in [
        ("table1", "lewm", "three plans", "TEMPO", 69.3),
        ("table2", "pldm", "two plans", "flat", 29.3),
        ("table5", "pldm", "one plan", "F_phi alone", 81.6),
        ("table6", "lewm", "colour jitter", "TEMPO", 42.8),
        ("table7", "lewm", "blur", "flat", 16.8),
    ]:
        some = [
            one
            for one in lines
            if (one.table, one.objective, one.row, one.measure) == (table, objective, row, measure)
        ]
        assert len(some) == 5 and np.mean([float(one.value) for one in some]) == pytest.approx(mean, abs=0.06)


def test_table_1_has_the_papers_protocol_and_shares_its_cells():
    cells = cells_of("table1", size="full")
    commands = [cell.command for cell in cells]
    assert [commands.count(one) for one in ("collect", "train", "fit", "evaluate")] == [5, 30, 30, 90]
    assert {cell.flags["seed"] for cell in cells if cell.command == "train"} == {42, 43, 44}
    assert {cell.flags["windows"] for cell in cells if cell.command == "evaluate"} == {250}
    assert all(
        needed.name in [one.name for one in cells[:place]]
        for place, cell in enumerate(cells)
        for needed in cell.needs
    )
    assert len(cells_of("table1", "table5", size="full")) == len(cells) + 90
    assert len(cells_of("table6", "figure6")) == len(cells_of("table6"))
    assert [cell.flags["windows"] for cell in cells_of("table1", quick=True)] == [25] * 30


@pytest.mark.parametrize("protocol", [{"size": "full", "learn_online": True}, {}, {"quick": True}], ids=str)
def test_every_kind_of_cell_is_a_command_that_parses(protocol):
    kinds = {
        (cell.command, *[k for k, v in cell.flags.items() if v]): cell for cell in cells_of("all", **protocol)
    }
    for cell in kinds.values():
        name, *flags = cell.argv(Path("cells"))
        module = importlib.import_module(f"tempo_agents.cli.{name}")
        command = module.command_for(flags) if name == "train" else module.Command
        style = (tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff)
        flags = [
            flag for flag in flags if flag != "--no-single-scene-batches"
        ]  # which only WallRandom's defaults offer
        assert tyro.cli(command, args=flags, config=style).out == cell.path(Path("cells"))


def test_a_key_follows_contents_and_not_names(dataset, in_tmp):
    def names(**protocol):
        return {cell.name for cell in cells_of("table1", tasks=("tworoom",), seeds=1, **protocol)}

    (in_tmp / "copy.h5").write_bytes(dataset.path.read_bytes())
    same = names(dataset=["tworoom=copy.h5"])
    assert same == names(dataset=[f"tworoom={dataset.path}"])
    with (in_tmp / "copy.h5").open("ab") as file:
        file.write(b"0")
    assert not same & names(dataset=["tworoom=copy.h5"])
    kept = names() & names(planner=SearchSettings(samples=100))
    assert sorted(name.split("-")[0] for name in kept) == ["collect", "train", "train"]


@pytest.fixture(autouse=True)
def brief_gifs(monkeypatch):
    monkeypatch.setattr(animation, "MOST_FRAMES", 2)


def test_a_dry_run_lists_commands_and_disk_and_writes_nothing(in_tmp, capsys):
    assert main(["reproduce", "table2", "--dry-run", *SMALL, "--episodes", "300"]) == 0
    printed = capsys.readouterr().out
    assert "13 cells to run" in printed and not list(in_tmp.iterdir())
    assert main(["reproduce", "table2", "--dry-run", *SMALL]) == 0
    estimate = 1e6 * float(re.search(r"# (\d+) MB", capsys.readouterr().out)[1]) * 300 / 10_000
    assert main([*shlex.split(printed.splitlines()[0], comments=True)[1:], "--workers", "1"]) == 0
    assert 0.5 < estimate / next(in_tmp.glob("runs/cells/*.h5")).stat().st_size < 2


def test_from_nothing_through_a_kill_to_a_report_that_counts_each_window_once(in_tmp, monkeypatch, capsys):
    small = [
        "--seeds",
        "2",
        "--episodes",
        "12",
        "--train-steps",
        "2",
        "--offline-steps",
        "2",
        "--online-rounds",
        "0",
    ]
    flags = ["reproduce", "table2", "table10", *INLINE, *small]
    rolled = interrupt_call(monkeypatch, evaluation, "roll_out", 7)
    assert main(flags) == 130 and main(flags) == 0
    assert len(rolled) == 4 * 4 + 1  # four cells of two floors and two arms, and the one that was cut short
    rows = {(one["row"], one["measure"]): one for one in figures_in("runs/table2-table10")}
    tempo = rows["two plans", "TEMPO"]
    results = [
        json.loads(Path("runs/cells", name, "results.json").read_text())
        for name in tempo["cells"].split("; ")
    ]
    groups = 100 * np.reshape(
        [one["conditions"][0]["outcomes"]["TEMPO"]["success"] for one in results], (4, 2)
    ).mean(1)
    assert float(tempo["mean"]) == pytest.approx(groups.mean(), abs=0.01)
    assert not tempo["standard_error"]  # of four episodes
    links = re.findall(r'href="(cells/.*?)"', Path("runs/table2-table10/report.html").read_text())
    assert links and all(Path("runs/table2-table10", link).exists() for link in links)
    assert (
        tempo["reach"],
        tempo["paper"],
        tempo["evaluations"],
        rows["two plans", "random"]["evaluations"],
    ) == ("40", "65.9", "4", "2")
    assert (
        rows["Wall", "clock.same_index"]["evaluations"] == "2" and "(65.9 ± 2.2)" in capsys.readouterr().out
    )
    report = Path("runs/table2-table10/report.md").read_text(encoding="utf-8")
    media = re.findall(r"\((media/.*?)\)", report)
    assert {Path(one).suffix for one in media} == {".png", ".gif"} and all(
        Path("runs/table2-table10", one).exists() for one in media
    )

    assert (
        main(flags) == 0
        and len(rolled) == 17
        and figures_in("runs/table2-table10-2") == figures_in("runs/table2-table10")
    )
    with pytest.raises(InputError, match="same model"):
        pooled_success([results[0]] * 2, "TEMPO", 2)
    wrapped = [{**one, "arms": {"TEMPO": {"class": "Mine", "ours": False}}} for one in results]
    assert np.array_equal(pooled_success(wrapped, "TEMPO", 2), groups)
    unlike = copy.deepcopy(results[1])
    unlike["arms"]["TEMPO"]["settings"]["samples"], unlike["conditions"][0]["settings"]["budget"] = 1, 1
    with pytest.raises(InputError, match="cannot be pooled: they differ in budget, samples"):
        pooled_success([results[0], unlike], "TEMPO", 2)


def test_a_users_arms_join_the_table_and_one_that_fails_stops_nothing(in_tmp, monkeypatch, capsys):
    monkeypatch.syspath_prepend(in_tmp)
    Path("my_arms.py").write_text(
        "def steered(task, agent):\n    assert task == 'wall'\n    return agent.with_settings(route=True)\n"
        "def broken():\n    raise RuntimeError('no weights')\n"
    )
    arms = ["--arm", "bad=my_arms:broken", "--arm", "@a|<b>_%=my_arms:steered"]
    assert main(["reproduce", "crosswall", "--quick", *INLINE, *arms]) == 2
    assert "RuntimeError('no weights')" in capsys.readouterr().err
    rows = {one["measure"]: one for one in figures_in("runs/crosswall") if one["row"] == "Wall, 10 epochs"}
    assert rows["'@a|<b>_%"]["mean"] and rows["TEMPO"]["mean"] and not rows["bad"]["mean"]
    assert main(["reproduce", "crosswall", "--quick", "--dry-run", *SMALL, *arms]) == 0
    assert "1 cells to run" in capsys.readouterr().out
    Path("helper.py").touch()
    assert main(["reproduce", "crosswall", "--quick", "--dry-run", *SMALL, *arms]) == 0
    assert "2 cells to run" in capsys.readouterr().out
    assert r"@a\|\<b\>\_%" in Path("runs/crosswall/report.md").read_text(encoding="utf-8")
    assert r"@a\textbar{}\textless{}b\textgreater{}\_\%" in Path("runs/crosswall/tables.tex").read_text(
        encoding="utf-8"
    )


def test_text_stays_text():
    assert markdown_text("F_phi [x](y) _a_\n$b") == r"F_phi \[x\](y) \_a\_ \$b"
    assert latex_text(r"\input{x} ± 5%") == r"\textbackslash{}input\{x\} $\pm$ 5\%"


def make(argv):
    """Stands in for a command. It is pre-empted once if a file says so, and goes on from its checkpoint."""
    out = Path(argv[argv.index("--out") + 1])
    if "fail" in out.name:
        raise InputError("It was told to.")
    if (order := out.with_name("pre-empt")).exists():
        order.rename(out.with_name("checkpoint"))
        os.kill(os.getpid(), signal.SIGUSR2)
        time.sleep(60)
    out.write_text(str(out.with_name("checkpoint").exists()))


def chain():
    bad, good = Cell("train", "fail", {}), Cell("train", "good", {})
    return [bad, Cell("fit", "after", {"model": bad}), good]


def test_what_needs_a_failed_cell_is_skipped_and_the_rest_runs(in_tmp):
    bad, after, good = chain()
    failed = jobs.Sweep(in_tmp, jobs.Cluster("inline"), make, False).run([bad, after, good])
    assert failed == {bad.name: "It was told to.", after.name: f"It needs {bad.name}, which failed."}
    assert good.path(in_tmp).exists()


@pytest.mark.parametrize("replaced_in", [0, 1])
def test_no_cell_is_kept_of_data_that_was_replaced_meanwhile(replaced_in, dataset, in_tmp):
    (data := in_tmp / "data.h5").write_bytes(dataset.path.read_bytes())
    given = Input.of_data("data.h5#pixels")
    cells = [Cell("train", "cell", {"seed": seed, "dataset": given}) for seed in range(3)]

    def run(argv):
        Path(argv[argv.index("--out") + 1]).mkdir()
        if argv[2] == str(replaced_in):
            data.write_bytes(b"other episodes")

    failed = jobs.Sweep(in_tmp, jobs.Cluster("inline"), run, False).run(cells)
    assert [cell.path(in_tmp).exists() for cell in cells] == [seed < replaced_in for seed in range(3)]
    assert len(failed) == 3 - replaced_in and all("has changed" in why for why in failed.values())


@posix
@pytest.mark.slow
def test_a_local_job_runs_a_real_cell(in_tmp):
    command = [sys.executable, "-m", "tempo_agents", "reproduce", "crosswall", "--quick", *SMALL]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "(19.6 ± 2.0)" in done.stdout, done.stderr


@posix
def test_on_slurm_a_pre_empted_job_is_requeued_and_goes_on(in_tmp, monkeypatch):
    """Against stand-ins for Slurm's commands, which run submitit's own batch script."""
    programs = {
        "sbatch": 'cp "$1" script; env > asked\n'
        "(export SLURM_JOB_ID=7; bash script; [ -e requeued ] && bash script) "
        ">log 2>&1 &\necho Submitted batch job 7",
        "srun": 'while [[ $1 != *python* ]]; do shift; done; exec "$@"',
        "scontrol": 'echo "$@" > requeued',
        "squeue": "echo 7",
    }
    for name, text in programs.items():
        (in_tmp / name).write_text(f"#!/bin/bash\n{text}\n")
        (in_tmp / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{in_tmp}{os.pathsep}{os.environ['PATH']}")
    (in_tmp / "light.py").write_text(
        "import os, signal, time\nfrom pathlib import Path\n" + inspect.getsource(make)
    )
    monkeypatch.syspath_prepend(in_tmp)
    monkeypatch.setenv("PYTHONPATH", str(in_tmp))
    (in_tmp / "pre-empt").touch()
    for name in ("QOS", "RESERVATION", "PARTITION", "OUTPUT"):
        monkeypatch.setenv(f"SBATCH_{name}", "site")
    cluster, good = jobs.Cluster("slurm", partition="gpu", account="lab", time=90), chain()[2]
    assert not jobs.Sweep(in_tmp, cluster, importlib.import_module("light").make, True).run([good])
    assert good.path(in_tmp).read_text() == "True" and (in_tmp / "requeued").read_text() == "requeue 7\n"
    asked = set(re.findall(r"#SBATCH (\S+)", (in_tmp / "script").read_text()))
    assert {"--partition=gpu", "--account=lab", "--time=90", "--gpus-per-node=1", "--requeue"} <= asked
    assert set(re.findall(r"SBATCH_(\w+)=site", (in_tmp / "asked").read_text())) == {"QOS", "RESERVATION"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("reproduce table4", "Unknown table 'table4'"),
        ("reproduce table1 --quick --seeds 3", "--quick runs the shipped agents"),
        ("reproduce table1 --partition gpu", "Add --where slurm"),
        ("reproduce table1 --tasks wall", "nothing to run"),
        ("reproduce table1 --dataset data.h5", "task=data"),
        ("reproduce table1 --arm flat=os:getcwd", "share a name"),
        ("download", "Say what to download"),
    ],
)
def test_bad_input(flags, message, capsys, in_tmp):
    with pytest.raises(SystemExit, match="2"):  # tyro exits by itself
        sys.exit(main(flags.split()))
    assert message in " ".join(capsys.readouterr().err.split()) and not list(in_tmp.iterdir())
