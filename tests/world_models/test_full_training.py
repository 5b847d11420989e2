import subprocess
import sys

import pytest
import torch

from tempo_agents import TempoAgent
from tempo_agents.cli import main
from tempo_agents.pretrained.storage import read_agent
from tempo_agents.world_models import FullConfig
from tempo_agents.world_models.protocol import weights_hash
from tempo_agents.world_models.recipe import FullRecipe
from tempo_agents.world_models.training import full as full_training
from tempo_agents.world_models.training import optimisation
from tempo_agents.world_models.training.full import WholeBatchLoss, train_full_size
from tempo_envs.collection import Collection, collect

import train_small
from helpers import interrupt_call


@pytest.mark.slow
def test_two_processes_match_one(dataset, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command = [*torchrun, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", train_small.__file__]
    subprocess.run([*command, dataset.path, tmp_path], check=True)
    for objective in ("lewm", "pldm"):
        alone, gradients = train_small.train(dataset.path, tmp_path / f"{objective}-alone", objective)
        for rank in (0, 1):
            shared = torch.load(tmp_path / f"{objective}-{rank}.pt", weights_only=True)
            assert ((shared - gradients).norm(dim=1) / gradients.norm(dim=1)).max() < 1e-3
        together = read_agent(tmp_path / objective).world_model
        torch.testing.assert_close(together.state_dict(), alone.state_dict(), atol=3e-4, rtol=0)


def test_stopped_training_resumes_to_the_same_weights(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(optimisation, "CHECKPOINT_EVERY", 2)
    unbroken, _ = train_small.train(dataset.path, tmp_path / "unbroken", "lewm", 5)
    interrupt_call(monkeypatch, WholeBatchLoss, "forward", 4)
    with pytest.raises(KeyboardInterrupt):
        train_small.train(dataset.path, tmp_path / "stopped", "lewm", 5)
    resumed, gradients = train_small.train(dataset.path, tmp_path / "stopped", "lewm", 5)
    assert len(gradients) == 3 and weights_hash(resumed) == weights_hash(unbroken)


def test_it_learns_what_actions_do(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(full_training, "SIGREG_PROJECTIONS", 16)
    recipe = FullRecipe(steps=250, batch_size=16, learning_rate=5e-3, encoder="compact")
    sizes = train_small.SMALL | {"image_size": 32, "depth": 1, "latent_dim": 4}
    model = train_full_size(dataset.path, tmp_path / "model", recipe, architecture=sizes)
    episodes = list(dataset.read(dataset.indices("eval")))
    with torch.no_grad():
        latents = [model.encode(torch.from_numpy(one.frames)) for one in episodes]
        here, there = torch.cat([one[:-1] for one in latents]), torch.cat([one[1:] for one in latents])
        blocks = torch.cat([torch.from_numpy(one.actions).reshape(-1, 1, 1, 10) for one in episodes])
        true, reversed_ = (
            (model.rollout(here[:, None], blocks[:, 0, :0], sign * blocks)[:, 0, 0] - there).square().mean()
            for sign in (1, -1)
        )
    assert true < 0.6 * reversed_ and here.std(0).mean() > 0.3


def test_the_command_trains_the_papers_model(dataset, in_tmp, capsys):
    assert main(["train", "--size", "full", "--dataset", str(dataset.path)]) == 2
    assert "--image-size 224" in capsys.readouterr().err
    file = collect("wall", in_tmp / "runs/wall.h5", Collection(2, 224), workers=1)
    assert main(["train", "--task", "wall", "--size=full", "--steps", "1", "--batch-size", "2"]) == 0
    assert "--model runs/lewm-wall-full-model" in capsys.readouterr().out.replace("\\", "/")
    stored = read_agent(in_tmp / "runs/lewm-wall-full-model")
    assert stored.world_model.config == FullConfig(2) and stored.provenance["train"]["learning_rate"] == 5e-5
    assert TempoAgent.fit(stored.world_model, file, steps=1, frames=1).size == "full"


def test_lewm_idm_at_full_size_trains_and_saves_its_action_head(dataset, tmp_path):
    model, gradients = train_small.train(dataset.path, tmp_path / "model", "lewm-idm", 2)
    head = sum(weight.numel() for weight in model.action_head.parameters())
    assert gradients[:, -head:].any() and weights_hash(
        read_agent(tmp_path / "model").world_model
    ) == weights_hash(model)
