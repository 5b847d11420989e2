"""A sweep and an offline score that a release wrote open whole."""

import csv
from pathlib import Path

import numpy as np

from tempo_agents.experiments import offline, sweep
from tempo_agents.experiments.tables import write_csv
from tempo_datasets.files import read_record

STORED = Path(__file__).parent / "e86caef"


def test_its_sweep_opens_whole(tmp_path):
    rows = read_record(STORED / "sweep" / sweep.RECORD, sweep.FORMAT, sweep.FORMAT_VERSION)["rows"]
    write_csv(tmp_path / "again.csv", rows)
    text = (STORED / "sweep/sweep.csv").read_text()
    assert (tmp_path / "again.csv").read_text() == text
    header, *lines = sweep.table_of(rows)
    assert header[:3] == ["weight", "samples", "iterations"]
    for line, before in zip(lines, csv.DictReader(text.splitlines()), strict=True):
        figures = [f"{float(before[name]):.1f}" for name in ("mean", "standard_error", "random")]
        assert line[3:] == [*figures[:2], before["each_seed"].replace(";", ""), figures[2]]
    assert not sweep.FOLDER.strangers_in(STORED / "sweep")


def test_its_score_opens_whole(tmp_path):
    score = read_record(STORED / "score" / offline.SCORE, offline.FORMAT, offline.FORMAT_VERSION)
    _, *lines = offline.score_table(score)
    for name, (_, agent, floor) in zip(offline.MEASURES, lines, strict=True):
        assert agent.startswith(f"{np.mean(score[name]['agent']):.2f} [")
        assert floor.startswith(f"{np.mean(score[name]['floor']):.2f}")
    offline.write_score(score, tmp_path, score["command"])
    assert (tmp_path / offline.SCORE).read_text() == (STORED / "score" / offline.SCORE).read_text()
