"""Patch-token models, and a temporal distance from videos alone."""

import json
import shutil

import numpy as np
import pytest
import torch
from stable_worldmodel.wm.prejepa import PreJEPA, module
from transformers import AutoModel

from tempo_agents import InputError, TempoAgent
from tempo_agents.cli import main
from tempo_agents.planning import TempoCost
from tempo_agents.swm import PreJepaWorldModel, TempoCostable
from tempo_agents.world_models.patch.backbone import PooledBackbone

import recordings
import reference
from helpers import QUICK, QUICK_FLAGS, interrupt_call, starts

MEAN, STD = [0.1, -0.2], [0.5, 2.0]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return recordings.write_encoder(tmp_path_factory.mktemp("encoder"))


def carried(encoder, dataset, **extra):
    """Their PreJEPA as they build it, with 16 tokens a frame."""
    torch.manual_seed(0)
    encoders = {
        name: module.Embedder(in_chans=width, emb_dim=4) for name, width in {**extra, "action": 10}.items()
    }
    predictor = module.CausalPredictor(
        num_patches=16, num_frames=3, dim=72 + 4 * len(encoders), depth=1, heads=2, mlp_dim=16
    )
    model = PreJEPA(AutoModel.from_pretrained(encoder), predictor, torch.nn.ModuleDict(encoders)).eval()
    wrapped = PreJepaWorldModel(model, MEAN, STD, image_size=16)
    return model, TempoAgent.fit(wrapped, list(dataset.read(range(4))), steps=3, device="cpu", **QUICK)


def their_info(frames, goals, samples, **more):
    info = {"pixels": reference.pixels(frames), "goal": reference.pixels(goals)[:, None], **more}
    info |= {
        "action": torch.zeros(2, frames.shape[1], 10),
        "id": torch.zeros(2, 1),
        "step_idx": torch.zeros(2, 1),
    }
    return {name: one[:, None].expand(2, samples, *one.shape[1:]) for name, one in info.items()}


@torch.no_grad()
@pytest.mark.parametrize("seen", [1, 3])
def test_the_first_term_is_prejepas_own_cost_and_both_planners_share_the_blend(encoder, dataset, seen):
    model, agent = carried(encoder, dataset)
    frames, goals = (
        torch.randint(256, shape, dtype=torch.uint8) for shape in ((2, seen, 16, 16, 3), (2, 16, 16, 3))
    )
    past, candidates = torch.randn(2, seen - 1, 10), torch.randn(2, 6, 5, 10)
    ours, blocks = agent.world_model, torch.cat([past[:, None].expand(-1, 6, -1, -1), candidates], 2)
    path = ours.rollout(
        ours.encode(frames), *(one * ours.action_std + ours.action_mean for one in (past, candidates))
    )
    for weight, theirs in ((0, model), (0.5, TempoCostable(model, agent))):
        cost = TempoCost(agent.metric, weight)(path, candidates, ours.encode(goals)) / (16 * 72)
        torch.testing.assert_close(
            cost, theirs.get_cost(their_info(frames.numpy(), goals.numpy(), 6), blocks), rtol=1e-4, atol=1e-5
        )
    assert agent.act(*starts(2)).shape == (2, 2)


@torch.no_grad()
def test_proprioception_counts_inside_stable_worldmodel_and_is_refused_by_our_agent(encoder, dataset):
    model, agent = carried(encoder, dataset, proprio=2)
    (frames, goals), blocks = starts(2, image_size=16), torch.randn(2, 4, 5, 10)
    info = their_info(
        frames[:, None], goals, 4, proprio=torch.randn(2, 1, 2), goal_proprio=torch.randn(2, 1, 2)
    )
    own, temporal, blend = (
        TempoCostable(model, agent.with_settings(weight=w)).get_cost(dict(info), blocks) for w in (0, 1, 0.5)
    )
    torch.testing.assert_close(own, model.get_cost(dict(info), blocks))
    torch.testing.assert_close(blend, (own + temporal) / 2)
    with pytest.raises(InputError, match=r"also reads proprio.*TempoCostable"):
        agent.act(frames, goals)


def test_our_predictor_learns_on_latents_that_fitting_reuses(encoder, dataset, in_tmp, monkeypatch, capsys):
    shutil.copytree(encoder, "encoder")
    data = ["--dataset", str(dataset.path)]
    flags = ["--encoder", "encoder", "--model-image-size", "32", "--predictor-width", "32", "--depth", "1"]
    assert (
        main(
            [
                "train",
                "--size",
                "patch",
                *data,
                *flags,
                "--steps",
                "250",
                "--batch-size",
                "8",
                "--learning-rate",
                "0.01",
            ]
        )
        == 0
    )
    with monkeypatch.context() as patched:
        calls = interrupt_call(patched, PooledBackbone, "__call__", 0)
        assert (
            main(
                [
                    "fit",
                    "--model",
                    "runs/patch-tworoom-model",
                    *data,
                    "--offline-steps",
                    "3",
                    "--online-rounds",
                    "0",
                ]
            )
            == 0
        )
    assert not calls
    model = ["--model", "runs/patch-tworoom", *QUICK_FLAGS]
    assert main(["evaluate", *model, "--windows", "1", "--gif-windows", "0", "--image-size", "32"]) == 0
    assert "patch tokens of a frozen encoder" in capsys.readouterr().out
    assert main(["diagnose", *model, *data, "--parts", "horizon"]) == 0
    errors = json.loads((in_tmp / "runs/diagnose/diagnosis.json").read_text())["horizon"]
    assert errors["predictor"][2] < 0.9 * errors["standing_still"][2]

    with pytest.raises(InputError, match="cannot tune"):
        TempoAgent.from_pretrained("runs/patch-tworoom", adapt=True)
    with (in_tmp / "encoder/model.safetensors").open("ab") as weights:
        weights.write(b" ")
    with pytest.raises(InputError, match="other weights"):
        TempoAgent.from_pretrained("runs/patch-tworoom")


def test_videos_alone_give_steps_to_goal_and_the_diagnostics_that_need_no_simulator(encoder, in_tmp, capsys):
    ramp = np.linspace(0, 255, 61).astype(np.uint8)[:, None, None, None] * np.eye(3, dtype=np.uint8)[0]
    takes = [np.broadcast_to(ramp[skip:], (61 - skip, 32, 48, 3)) for skip in (0, 5, 10)]
    recordings.write_videos(in_tmp / "robot", takes)
    flags = ["--encoder", str(encoder), "--encoder-image-size", "16", "--offline-steps", "150"]
    assert main(["fit", "--dataset", "robot", *flags]) == 0
    agent = TempoAgent.from_pretrained("runs/robot-fit")
    assert agent.steps_to_goal(takes[0][[10, 30, 50]], takes[0][60]) == pytest.approx([50, 30, 10], abs=6)
    with pytest.raises(InputError, match="no predictor"):
        agent.act(takes[0][0], takes[0][60])

    assert main(["diagnose", "--model", "runs/robot-fit", "--dataset", "robot"]) == 0
    assert "Not run: ranking, which needs a predictor" in capsys.readouterr().out
    assert {one.stem for one in (in_tmp / "runs/diagnose").glob("*.png")} == {"clock", "steps"}
    assert main(["train", "--dataset", "robot"]) == 2 and "no action column" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "message"), [("nowhere", "no encoder at nowhere"), (".", "no safetensors")])
def test_an_encoder_that_is_not_there(name, message, dataset, in_tmp, capsys):
    assert main(["fit", "--encoder", name, "--dataset", str(dataset.path)]) == 2
    assert message in capsys.readouterr().err
