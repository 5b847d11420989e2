"""Limits, damaged files and awkward machines."""

import errno
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tempo_agents import InputError
from tempo_agents.cli import main
from tempo_agents.cli.common import next_run
from tempo_agents.devices import pick_device
from tempo_agents.progress import load_progress
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import hub
from tempo_datasets.cache import ArrayCache
from tempo_datasets.files import atomic, require_free
from tempo_datasets.source import DATA

from helpers import python

pytestmark = pytest.mark.usefixtures("in_tmp")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate --model none --num-envs 250 --image-size 1024", "num_envs x image_size^2 can be at most"),
        ("evaluate --model none --budget 1000000000", "budget can be at most"),
        ("evaluate --horizon 100000", "horizon can be at most"),
        ("evaluate --horizon 500 --samples 50000", "samples x horizon can be at most"),
        (f"evaluate --seed {2**64}", "seed can be at most"),
        ("collect --episodes 1000000000", "episodes can be at most"),
        ("train --batch-size 60000 --model-image-size 64", "batch_size x model_image_size^2 can be at most"),
        ("train --predictor-width 1000000", "predictor_width can be at most"),
        ("fit --metric-width 1000000", "metric_width can be at most"),
    ],
)
def test_what_cannot_fit_is_refused_at_once(line, message, capsys, in_tmp):
    with pytest.raises(SystemExit, match="2"):  # tyro exits by itself
        raise SystemExit(main(line.split()))
    assert message in " ".join(capsys.readouterr().err.replace("│", "").split()) and not list(
        in_tmp.iterdir()
    )


def test_an_empty_cache_or_checkpoint_counts_as_missing(tempo_home, in_tmp):
    cache = ArrayCache("test", "key", DATA)
    cache.put(0, np.ones(2))
    assert 0 in cache
    next(tempo_home.glob("test/*/0.npz")).write_bytes(b"")
    (in_tmp / "checkpoint.pt").touch()
    assert 0 not in cache and load_progress(in_tmp / "checkpoint.pt") is None


def test_a_file_is_synced_before_it_has_its_name(in_tmp, monkeypatch):
    named = []
    monkeypatch.setattr(os, "fsync", lambda _: named.append((in_tmp / "file").exists()))
    with atomic(in_tmp / "file", overwrite=False) as draft:
        draft.write_text("whole")
    assert named == [False]


def test_overwriting_spares_a_users_file_at_any_depth(agent, in_tmp):
    agent.save_pretrained("agent")
    (in_tmp / "agent/tensorboard/joint").mkdir(parents=True)
    (in_tmp / "agent/tensorboard/joint/events.out.tfevents.1").touch()
    require_free(in_tmp / "agent", True, MODEL_FOLDER)
    (in_tmp / "agent/tensorboard/notes.txt").touch()
    with pytest.raises(InputError, match=r"also holds tensorboard/notes\.txt"):
        agent.save_pretrained("agent", overwrite=True)


def test_two_processes_never_head_for_one_folder():
    ours = next_run("evaluate")
    theirs = python("from tempo_agents.cli.common import next_run; print(next_run('evaluate').name)").stdout
    assert (ours.name, theirs.strip(), next_run("evaluate")) == ("evaluate", "evaluate-2", ours)


def test_a_tilde_after_an_equals_sign_is_the_home_folder(in_tmp, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(in_tmp / "home"))
    assert main(["collect", "--task", "wall", "--episodes", "1", "--out=~/wall.h5"]) == 0
    assert [path.name for path in in_tmp.iterdir()] == ["home"] and (in_tmp / "home/wall.h5").exists()


def test_a_gpu_that_torch_cannot_run_on_is_passed_over(monkeypatch, caplog):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", refuse)
    assert pick_device("auto").type == "cpu" and "no kernel image" in caplog.text


def test_a_model_that_an_agent_holds_is_not_moved(agent):
    moved = FrozenModel(agent.world_model, torch.device("meta")).model
    assert moved.action_std.is_meta and agent.world_model.action_std.is_cpu
    assert FrozenModel(agent.world_model, agent.device).model is agent.world_model


def answer(status):
    return type("HttpError", (Exception,), {"response": SimpleNamespace(status_code=status)})()


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        (answer(401), None, "answered 401. Set HF_TOKEN"),
        (answer(404), None, "answered 404. Check the name"),
        (answer(429), answer(503), "answered 503. Try again later"),
        (
            answer(503),
            OSError(errno.ENOSPC, "No space left on device"),
            "No space left on device. Set TEMPO_HOME",
        ),
    ],
)
def test_a_hub_error_keeps_its_cause_and_a_busy_hub_is_left_to_the_clients_retries(
    first, then, message, monkeypatch
):
    def metadata(*_, **__):
        raise first

    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", metadata)
    with pytest.raises(InputError, match=message), hub.answering("url", "it", "give a path"):
        raise then
