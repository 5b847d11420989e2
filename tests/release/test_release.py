"""Programs written against a release keep working, and what it stored opens whole."""

import json
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest
import safetensors.torch
import torch

from tempo_agents import InputError, TempoAgent
from tempo_agents.cli import main
from tempo_agents.experiments.diagnostics.diagnosis import load_diagnosis
from tempo_agents.experiments.diagnostics.readings import as_text
from tempo_agents.experiments.results import Results
from tempo_agents.planning import Settings
from tempo_agents.pretrained.names import NAMES
from tempo_datasets import open_dataset

import pinning
from helpers import ROOT, python

FIRST, LATEST = (Path(__file__).parent / commit for commit in ("617260b", "e86caef"))
# What has changed, with the words of its upgrade step in the changelog.
CHANGED = {
    ("Settings", ""): "keywords only",
    ("Settings", "searcher"): "settings.searcher",
    ("Settings", "search"): "Settings.search(actions)",
    ("SearchSettings", "search"): "Settings.search(actions)",
    ("TempoAgent", "router"): "agent.router",
    ("TempoAgent", "train"): "train(prior=True)",
    ("ActionPrior", "subgoal"): "ActionPrior.subgoal",
    ("Explanation", "of"): "Explanation.of",
}


def promised(release, part):
    return json.loads((release / "promised.json").read_bytes())[part]


def test_every_call_still_binds_and_means_the_same():
    for path, members in promised(LATEST, "names").items():
        present = pinning.members(pinning.named(path))
        for member, before in members.items():
            if step := CHANGED.get((path.rpartition(".")[2], member)):
                assert step in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
                continue
            now = present[member]
            given_a_default = {f"{one.split()[0]} {one.split()[1]} required" for one in now}
            assert set(before) <= set(now) | given_a_default, (path, member)
            by_place = [one for one in before if " POSITIONAL" in one]
            assert [one.split()[0] for one in now[: len(by_place)]] == [one.split()[0] for one in by_place]
            added = [one for one in now if one not in before and " VAR_" not in one]
            assert not any(one.endswith(" required") for one in added), (path, member)


def test_every_flag_id_and_agent_is_still_there():
    for command, flags in promised(LATEST, "flags").items():
        gone = set(flags) - set(pinning.flags(command))
        assert flags and gone == ({"--anchor-weight"} if command == "train" else set()), command
        assert all(one in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8") for one in gone)
    assert set(promised(LATEST, "ids")) <= set(gym.registry)
    assert set(promised(LATEST, "agents")) <= set(NAMES)


@pytest.mark.slow
@pytest.mark.parametrize("page", pinning.STANDALONE)
def test_its_manuals_programs_still_run(page, in_tmp):
    blocks = promised(LATEST, "examples")[page]
    done = python("\n".join(blocks).replace("300, 1000, 30", "30, 20, 2"))  # the tutorial's sizes
    assert blocks and not done.returncode, done.stderr


def test_its_data_set_opens_whole(release=FIRST):
    data = open_dataset(release / "data.h5")
    episodes = list(data.read(range(len(data))))
    with h5py.File(release / "data.h5") as file:
        assert np.array_equal(np.concatenate([one.frames for one in episodes]), file["pixels"])
        assert np.array_equal(np.concatenate([one.states for one in episodes]), file["state"])
        actions = file["action"][:]
    assert np.array_equal(data.actions(range(10)).ravel(), actions[np.isfinite(actions)])


@pytest.mark.parametrize(
    ("release", "folder"),
    [pytest.param(FIRST, "model", marks=pytest.mark.slow), (FIRST, "agent"), (LATEST, "agent")],
)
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
    for part in {"provenance", "actions", "metric"} & before.keys():
        assert before[part].items() <= after[part].items()
    assert Settings(**before.get("settings", {})) == Settings(**after["settings"])


def test_its_result_and_diagnosis_open_whole(capsys, release=FIRST):
    rows = Results.load(release / "result").rows()
    for before, now in zip(promised(release, "rows"), rows, strict=True):
        assert {name: now[name] for name in before} == pytest.approx(before)
    assert main(["compare", str(release / "result"), str(release / "result")]) == 0
    assert "route (ours)" in capsys.readouterr().out
    record = load_diagnosis(release / "diagnosis")
    assert f"{record['steps']['train']['rho']:.2f}" in as_text(record)


@pytest.mark.parametrize("arm", pinning.ARMS)
def test_its_agent_has_the_same_outcomes(arm, release=FIRST):
    before, now = promised(release, "outcomes")[arm], pinning.outcomes(release / "agent", arm)
    assert now.pop("plan") == pytest.approx(before.pop("plan"), abs=1e-3)
    assert now == before


def test_its_robots_agent_acts_as_it_did_and_knows_its_sensors():
    for prior, before in zip((True, False), promised(LATEST, "actions"), strict=True):
        assert pinning.robot_actions(LATEST / "agent", prior=prior) == pytest.approx(before, abs=1e-3)
    parts = TempoAgent.from_pretrained(LATEST / "agent").parts
    assert (list(parts.sensors.tiles.cameras), parts.sensors.position.name) == (["front", "side"], "joints")
    assert parts.hold == "zero" and parts.radii.picture and parts.encoder.correction.names


def test_a_stored_priors_subgoals_are_as_they_were_and_no_new_prior_has_any():
    actions = pinning.robot_actions(LATEST / "agent", subgoals="learned")
    assert actions[:2] + actions[-2:] == pytest.approx([2.30374, 2.69359, 2.36318, 2.55847], abs=1e-3)
    model, data = TempoAgent.from_pretrained(FIRST / "agent").world_model, FIRST / "data.h5"
    with pytest.raises(InputError, match='subgoals="proposed"'):
        TempoAgent.fit(model, data, subgoals="learned")
    with pytest.raises(InputError, match='subgoals="proposed"'):
        TempoAgent.fit(model, data, steps=1, prior=True).with_settings(subgoals="learned")


def test_its_shipped_agents_have_the_same_outcomes():
    shipped = promised(LATEST, "shipped")
    del shipped["best/pusht"]  # which is now another agent, as the changelog says
    assert shipped and shipped == {name: pinning.shipped_outcomes(name) for name in shipped}
