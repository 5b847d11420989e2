import json
import shutil
from pathlib import Path

import pytest
import torch

from tempo_agents.cli import main
from tempo_agents.experiments.benchmarks import measures, routes, scaling
from tempo_agents.planning.settings import Settings

import reference
from helpers import QUICK


def test_the_benchmark_gives_both_planners_the_same_problem(dataset, in_tmp, capsys, monkeypatch):
    monkeypatch.setattr(measures, "MATMUL_SIDE", 64)
    model = reference.save(reference.build(), in_tmp / "model")
    flags = [
        "--model",
        str(model),
        "--samples",
        "20",
        "--iterations",
        "2",
        "--envs",
        "2",
        "--many-envs",
        "1",
        "3",
    ]
    assert main(["benchmark", *flags, "--dataset", str(dataset.path)]) == 0
    record = json.loads((in_tmp / "runs/benchmark.json").read_text())
    theirs, exact, fast = record["plans"]
    assert (
        exact["cost error"] < 1e-4 and theirs["candidates"] == exact["candidates"] == 40 > fast["candidates"]
    )
    assert [len(record[part]) for part in ("cost", "envs", "loader")] == [1, 2, 2]
    assert "| planner | envs |" in capsys.readouterr().out
    assert main(["benchmark", "--out", "runs/benchmark.json"]) == 2 and "exists" in capsys.readouterr().err


def test_peak_memory_counts_what_is_held_at_once():
    def work():
        for _ in range(3):
            torch.ones(250_000).add(1)

    assert measures.peak_megabytes(work, torch.device("cpu")) == pytest.approx(2, abs=0.01)


def test_routes_and_large_data_sets(monkeypatch, tmp_path, dataset):
    monkeypatch.setattr(routes, "LATENTS", 400)
    monkeypatch.setattr(routes, "WINDOWS", 1)
    assert [row["width"] for row in routes.time_graphs()] == [32, 192]
    for row in routes.time_steering(Settings(**QUICK), torch.device("cpu")):
        assert 0 < row["% of its time spent steering"] < 100
    row = scaling._measure(Path(shutil.copy(dataset.path, tmp_path)), 1)
    assert row["frames"] == dataset.lengths.sum() and len(list(tmp_path.glob("latents/*/*"))) == 40
