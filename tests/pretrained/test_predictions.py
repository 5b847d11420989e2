"""Every shipped world model, as deployed, on fixed episodes of the train split, whose seeds are even."""

from copy import deepcopy
from functools import cache

import pytest
import torch

from tempo_agents import TempoAgent
from tempo_agents.pretrained.names import NAMES
from tempo_agents.world_models.protocol import FrozenModel
from tempo_agents.world_models.verdict import Sample, judge_model
from tempo_datasets.fingerprint import shows_another_scene
from tempo_envs.collection import record_episode
from tempo_envs.registry import resolve

# The most prediction error, as a share of that of "nothing moves", for LeWM, PLDM and lewm-idm.
# Each is about twice what the model has, or halfway from there to 1.
BOUNDS = {
    "tworoom": (0.08, 0.1),
    "pusht": (0.06, 0.04),
    "pushobj": (0.07, 0.04),
    "wall": (0.12, 0.14),
    "wallrandom": (0.4, 0.92, 0.22),
    "reacher": (0.06, 0.15),
    "pointmazemedium": (0.06, 0.06),
    "pointmazelarge": (0.2, 0.23),
    "antumaze": (0.75, 0.86),
    "cube": (0.04, 0.05, 0.02),
    "scene": (0.45, 0.37, 0.17),
}


@cache
def episodes_of(task, **view):
    task = resolve(task).task
    with task.make_simulator(**view) as simulator:
        return [record_episode(simulator, 2 * one) for one in range(2 if task.slow_frames else 20)]


@pytest.fixture(params=NAMES)
def shipped(request):
    agent = TempoAgent.from_pretrained(request.param, device="cpu")
    return agent, episodes_of(request.param.split("/")[1], **agent.env_kwargs)


def relative_error(model, episodes):
    frozen = FrozenModel(model, torch.device("cpu"))
    found = judge_model(frozen, Sample.of(frozen, episodes))
    return found["prediction_error"] / found["still_error"]


@torch.no_grad()
def scrambled(model):
    model, generator = deepcopy(model), torch.Generator().manual_seed(0)
    for weight in model.predictor.parameters():
        weight.copy_(weight[torch.randperm(len(weight), generator=generator)])
    return model


def test_it_meets_a_bound_that_standing_still_and_a_scrambled_predictor_fail(shipped):
    agent, episodes = shipped
    error, broken = (
        relative_error(one, episodes) for one in (agent.world_model, scrambled(agent.world_model))
    )
    objective, task = agent.name.split("/")
    assert error < BOUNDS[task][["lewm", "pldm", "lewm-idm"].index(objective)] < min(1, broken)


@torch.no_grad()
def test_it_knows_what_actions_do(shipped):
    agent, episodes = shipped
    model, errors = agent.world_model, []
    for episode in (one for one in episodes if len(one.frames) >= 6):
        latents = model.encode(torch.from_numpy(episode.frames)).unfold(0, 6, 1).mT
        blocks = torch.from_numpy(episode.actions).reshape(len(episode.frames) - 1, -1).unfold(0, 5, 1).mT
        futures = torch.stack([blocks[:, 2:], blocks[:, 2:].flip(0), -blocks[:, 2:]], 1)
        ends = model.rollout(latents[:, :3], blocks[:, :2], futures)[:, :, -1]
        errors.append((ends - latents[:, None, -1]).square().sum(-1))
    true, *others = torch.cat(errors).mean(0)
    assert true < 0.9 * max(others)


def test_this_renderer_draws_the_scene_that_it_was_trained_on(shipped):
    agent, episodes = shipped
    assert not shows_another_scene(agent.parts.sensors.scenery[0], episodes[0].frames[-1])
    assert shows_another_scene(agent.parts.sensors.scenery[0], 255 - episodes[0].frames[-1])
