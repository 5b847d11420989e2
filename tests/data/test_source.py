"""No cache or unfinished work outlives an edit to the code that made it."""

import shutil
from pathlib import Path

import pytest

import tempo_agents
from tempo_agents import TempoAgent
from tempo_agents.experiments.reproduction.cells import Cell
from tempo_datasets import source
from tempo_datasets.files import resumable

from helpers import python


def keys(tmp_path):
    with resumable(tmp_path / "out", {}) as work:
        cells = {command: Cell(command, "", {}).name for command in ("collect", "evaluate")}
        return {"resume": work.name, "latents": source.source_key(source.LATENTS), **cells}


@pytest.mark.parametrize(
    ("edited", "changes"),
    [
        ("tempo_agents/planning/cem.py", {"resume", "evaluate"}),
        ("tempo_agents/world_models/compact/encoders.py", {"resume", "evaluate", "latents"}),
        ("tempo_envs/tasks/wall.py", {"resume", "evaluate", "latents", "collect"}),
        ("tempo_datasets/frames.py", {"resume", "evaluate", "latents", "collect"}),
        ("mujoco", {"resume", "evaluate", "latents", "collect"}),
    ],
)
def test_an_edit_changes_the_keys_of_what_depends_on_it(edited, changes, tmp_path, monkeypatch):
    before, version = keys(tmp_path), source.library_version
    if edited.endswith(".py"):
        monkeypatch.setitem(source._OURS, edited, source._OURS[edited][::-1])
    monkeypatch.setattr(source, "library_version", lambda name: "0" if name == edited else version(name))
    assert {name for name, key in keys(tmp_path).items() if key != before[name]} == changes


def test_an_edited_encoder_does_not_get_the_old_latents(agent, dataset, tmp_path):
    before = TempoAgent.fit(agent.world_model, dataset, steps=0, device="cpu").metric.displacement.item()
    copy = shutil.copytree(Path(tempo_agents.__file__).parent, tmp_path / "tempo_agents")
    encoders = copy / "world_models/compact/encoders.py"
    encoders.write_text(encoders.read_text().replace("return self.head(", "return 10 * self.head("))
    program = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from tempo_agents import TempoAgent
model = TempoAgent.from_pretrained("lewm/tworoom").world_model
print(TempoAgent.fit(model, sys.argv[1], steps=0, device="cpu").metric.displacement.item())
"""
    assert float(python(program, dataset.path).stdout) == pytest.approx(10 * before, rel=1e-3)


def test_someones_key_covers_their_whole_package(tmp_path, monkeypatch):
    (tmp_path / "their_lab").mkdir()
    (tmp_path / "their_lab/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    before = source.source_key_of(__import__("their_lab").__name__)
    (tmp_path / "their_lab/layers.py").write_text("WIDTH = 2")
    assert source.source_key_of("their_lab.metric") != before
