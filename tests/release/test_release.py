"""Programs written against a release keep working, and what it stored opens whole."""

import json
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest
import safetensors.torch
import torch

import tempo_envs
from tempo_agents import TempoAgent
from tempo_agents.cli import main
from tempo_agents.experiments.diagnostics.diagnosis import load_diagnosis
from tempo_agents.experiments.diagnostics.readings import as_text
from tempo_agents.experiments.results import Results
from tempo_agents.pretrained.names import NAMES
from tempo_datasets import open_dataset

import pinning

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/promised.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def promised(release, part):
    return json.loads((release / "promised.json").read_bytes())[part]


def test_every_call_still_binds_and_means_the_same(release):
    for path, members in promised(release, "names").items():
        present = pinning.members(pinning.named(path))
        for member, before in members.items():
            now = present[member]
            given_a_default = {f"{one.split()[0]} {one.split()[1]} required" for one in now}
            assert set(before) <= set(now) | given_a_default, (path, member)
            by_place = [one for one in before if " POSITIONAL" in one]
            assert now[: len(by_place)] == by_place, (path, member)
            added = [one for one in now if one not in before and " VAR_" not in one]
            assert not any(one.endswith(" required") for one in added), (path, member)


def test_every_flag_id_and_agent_is_still_there(release):
    for command, flags in promised(release, "flags").items():
        assert flags and set(flags) <= set(pinning.flags(command)), command
    assert set(promised(release, "ids")) <= set(gym.registry)
    assert set(promised(release, "listed ids")) <= set(tempo_envs.env_ids())
    assert set(promised(release, "agents")) <= set(NAMES)
    assert set(promised(release, "agent")) <= set(dir(TempoAgent.from_pretrained(release / "agent")))


def test_its_data_set_opens_whole(release):
    data = open_dataset(release / "data.h5")
    episodes = list(data.read(range(len(data))))
    with h5py.File(release / "data.h5") as file:
        assert np.array_equal(np.concatenate([one.frames for one in episodes]), file["pixels"])
        assert np.array_equal(np.concatenate([one.states for one in episodes]), file["state"])
        actions = file["action"][:]
    assert np.array_equal(data.actions(range(10)).ravel(), actions[np.isfinite(actions)])


@pytest.mark.parametrize("folder", [pytest.param("model", marks=pytest.mark.slow), "agent"])
def test_its_models_open_whole(release, folder, tmp_path):
    dataset = {"dataset": release / "data.h5"} if folder == "model" else {}
    TempoAgent.from_pretrained(release / folder, device="cpu", **dataset).save_pretrained(tmp_path / "again")
    before, after = (
        safetensors.torch.load_file(one / "model.safetensors")
        for one in (release / folder, tmp_path / "again")
    )
    assert all(torch.equal(tensor, after[name]) for name, tensor in before.items())
    before, after = (
        json.loads((one / "config.json").read_bytes()) for one in (release / folder, tmp_path / "again")
    )
    for part in {"provenance", "settings", "actions", "metric"} & before.keys():
        assert before[part].items() <= after[part].items()


def test_its_result_and_diagnosis_open_whole(release, capsys):
    rows = Results.load(release / "result").rows()
    for before, now in zip(promised(release, "rows"), rows, strict=True):
        assert {name: now[name] for name in before} == pytest.approx(before)
    assert main(["compare", str(release / "result"), str(release / "result")]) == 0
    assert "route (ours)" in capsys.readouterr().out
    record = load_diagnosis(release / "diagnosis")
    assert f"{record['steps']['train']['rho']:.2f}" in as_text(record)


@pytest.mark.parametrize("arm", pinning.ARMS)
def test_its_agent_has_the_same_outcomes(release, arm):
    before, now = promised(release, "outcomes")[arm], pinning.outcomes(release / "agent", arm)
    assert now.pop("plan") == pytest.approx(before.pop("plan"), abs=1e-3)
    assert now == before
