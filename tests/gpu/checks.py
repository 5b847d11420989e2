"""Training, fitting and acting on CUDA, or else a pretend device. test_gpu_paths.py gives them a process."""

import numpy as np
import pytest
import torch

from tempo_agents import TempoAgent, devices
from tempo_agents.adaptation import adapter, tuning
from tempo_agents.experiments import online
from tempo_agents.making.pipeline import Making
from tempo_agents.making.recipes import RECIPES, whole_task_recipe
from tempo_agents.making.rounds import Schedule, fit_agent
from tempo_agents.planning import cem
from tempo_agents.planning.settings import SearchSettings
from tempo_agents.world_models import protocol
from tempo_agents.world_models.decoder import Decoder
from tempo_agents.world_models.large import LargeModel
from tempo_agents.world_models.recipe import FullRecipe, Recipe
from tempo_agents.world_models.training import optimisation
from tempo_agents.world_models.training.compact import train_world_model
from tempo_agents.world_models.training.full import train_full_size
from tempo_envs.collection import Collection, collect

import train_small
from helpers import interrupt_call, starts

if REAL := torch.cuda.is_available():
    NAME, DEVICE = "cuda", torch.device("cuda", 0)
    torch.backends.cudnn.allow_tf32 = False  # its convolutions keep 3 digits, and we compare with the CPU
else:
    from pretend_gpu import DEVICE, NAME, Factories

TINY = {"samples": 8, "iterations": 2, "elites": 2, "horizon": 2, "execute": 1}
PRIOR = {"prior": True, "rollouts": 8, "refinements": 1}
MIX = "mixes tensors on pretend:0 and on the CPU"
of_the_pretence = pytest.mark.skipif(REAL, reason="it checks the pretend device")


@pytest.fixture(autouse=True)
def pretend(monkeypatch):
    if REAL:
        yield
        return
    monkeypatch.setattr(devices, "_available", lambda: ["cpu", NAME])
    for sizes in (protocol.ENVS_AT_ONCE, LargeModel.envs_at_once):
        monkeypatch.setitem(sizes, NAME, 3)  # which pads our batches of 2
    with Factories():
        yield


@pytest.fixture(scope="module")
def views():
    return starts(2)


def shipped(device=NAME, task="TwoRoom", **settings):
    return TempoAgent.from_pretrained(f"lewm/{task.lower()}", device=device, **{**TINY, **settings})


def assert_plans_as_on_the_cpu(folder, views, **settings):
    ours, usual = (
        TempoAgent.from_pretrained(folder, device=one, **TINY, **settings) for one in (NAME, "cpu")
    )
    assert ours.encode(views[0]).device == DEVICE
    np.testing.assert_allclose(ours.plan(*views), usual.plan(*views), atol=1e-3)


@of_the_pretence
def test_the_device_follows_cudas_rules():
    there, here = torch.tensor([1.0, 2.0], device=DEVICE), torch.ones(2)
    assert (there * torch.tensor(2))[torch.tensor([1, 0])].tolist() == [4, 2]
    for mistake in (lambda: there + here, lambda: torch.stack([there, here]), lambda: here[there.long() - 1]):
        with pytest.raises(RuntimeError, match=MIX):
            mistake()
    with pytest.raises(RuntimeError, match="generator of the CPU"):
        torch.randn(2, device=DEVICE, generator=torch.Generator())
    with pytest.raises((RuntimeError, TypeError), match="numpy"):
        np.asarray(there)


@of_the_pretence
def test_planted_mistakes_pass_on_the_cpu_and_fail_here(views, monkeypatch):
    draw = cem.draw_noise
    mistakes = [
        (cem, "draw_noise", lambda shape, generators, _: draw(shape, generators, torch.device("cpu"))),
        (
            protocol.FrozenModel,
            "encode",
            lambda self, frames, _=None: self.model.encode(torch.tensor(frames)),
        ),
        (Decoder, "frames", lambda self, latents: self(latents).byte().numpy()),
    ]
    usual, ours = shipped("cpu"), shipped()
    for mistake in mistakes:
        with monkeypatch.context() as planted:
            planted.setattr(*mistake)
            usual.explain(*views)
            with pytest.raises(RuntimeError, match=MIX):
                ours.explain(*views)


@pytest.mark.parametrize(
    "recipe",
    [
        {"rollout_steps": 1, "action_noise": 0.1, "keypoint_noise": 0.1, "subtract_scenery": True},
        {"objective": "pldm"},
        {"objective": "lewm-idm", "augment": True, "encoder": "deep"},
    ],
    ids=["lewm", "pldm", "lewm-idm"],
)
def test_train_with_a_resume(recipe, dataset, tmp_path, monkeypatch):
    recipe = Recipe(steps=2, batch_size=4, **recipe)
    monkeypatch.setattr(optimisation, "CHECKPOINT_EVERY", 1)
    with monkeypatch.context() as stopping, pytest.raises(KeyboardInterrupt):
        interrupt_call(stopping, optimisation, "save_progress", 2)
        train_world_model(dataset, tmp_path / "ours", recipe, device=NAME)
    ours = train_world_model(dataset, tmp_path / "ours", recipe, device=NAME)
    usual = train_world_model(dataset, tmp_path / "usual", recipe, device="cpu")
    assert all(one.device == DEVICE for one in ours.state_dict().values())
    torch.testing.assert_close(
        ours.state_dict(), usual.state_dict(), check_device=False, atol=1e-4, rtol=1e-3
    )


def test_train_and_plan_with_the_papers_kind_of_model(dataset, views, tmp_path):
    recipe = FullRecipe(steps=1, batch_size=4)
    model = train_full_size(dataset, tmp_path / "model", recipe, architecture=train_small.SMALL, device=NAME)
    agent = TempoAgent.fit(model, list(dataset.read(range(3))), steps=1, device=NAME)
    agent.save_pretrained(tmp_path / "agent")
    assert_plans_as_on_the_cpu(tmp_path / "agent", views)


def test_train_and_plan_by_the_one_recipe(tmp_path):
    """A fresh encoder's latents hardly differ, so that a device's rounding would decide the plans."""
    start = TempoAgent.from_pretrained("best/pusht", device="cpu").world_model
    dataset = collect("pusht", tmp_path / "data.h5", Collection(10, 48), workers=1)
    views = starts(2, "tempo/PushT-v0", image_size=48)
    recipe = Recipe("actions", 2, 4, augment=True, encoder="deep", rollout_steps=1)
    model = train_world_model(dataset, tmp_path / "model", recipe, device=NAME, start=start)
    parts = {"metric": "bootstrapped", "subgoals": "proposed", "prior": True, "rollouts": 4}
    TempoAgent.fit(model, dataset, steps=2, device=NAME, **parts).save_pretrained(tmp_path / "agent")
    assert_plans_as_on_the_cpu(tmp_path / "agent", views)


def test_make_by_the_one_recipe(views, tmp_path, monkeypatch):
    made = whole_task_recipe("TwoRoom", Collection(20, 32), 2, 4, model_image_size=32, batch_size=4)
    monkeypatch.setitem(RECIPES, "tiny/tworoom", made)
    Making(tmp_path / "agent", "make", "tiny/tworoom", minutes=0, device=NAME, runs=tmp_path).run(False)
    agent = TempoAgent.from_pretrained(tmp_path / "agent", device="cpu")
    assert np.isfinite(agent.plan(*views)).all() and agent.provenance["fit"]["muon"]


@pytest.mark.parametrize("metric", ["temporal", "quasimetric"])
def test_fit_with_a_prior_a_decoder_and_a_resumed_round(metric, dataset, views, tmp_path, monkeypatch):
    schedule = Schedule(offline_steps=2, online_rounds=2, round_episodes=1, offset=5, frames=100)
    job = "lewm/tworoom", dataset, "tworoom", tmp_path / "agent", schedule, SearchSettings(**TINY)
    with monkeypatch.context() as stopping, pytest.raises(KeyboardInterrupt):
        interrupt_call(stopping, online, "roll_out", 2)
        fit_agent(*job, device=NAME, metric=metric)
    agent = fit_agent(*job, device=NAME, metric=metric)
    assert agent.explain(*views).frames.shape == (2, 2, 32, 32, 3)
    assert_plans_as_on_the_cpu(tmp_path / "agent", views, **PRIOR)


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("TwoRoom", {}),
        ("TwoRoom", {"preset": "fast"}),
        ("TwoRoom", {"route": True}),
        ("PushT", {"route": True}),
        ("TwoRoom", PRIOR),
        ("PushT", {**PRIOR, "subgoals": "learned"}),
    ],
    ids=["plain", "fast", "route on a graph", "route on trails", "prior", "learned subgoals"],
)
def test_act_and_explain_as_on_the_cpu(task, settings):
    agents = [shipped(device, task, **settings) for device in (NAME, "cpu")]
    views = starts(2, f"tempo/{task}-v0", goal_offset=50, **agents[0].env_kwargs)

    def results(agent):
        found = agent.explain(*views)
        actions = [agent.act(*views) for _ in range(6)]
        return [actions, agent.steps_to_goal(*views), found.latents, found.search, *found.costs.values()]

    for ours, usual in zip(*map(results, agents), strict=True):
        np.testing.assert_allclose(ours, usual, atol=1e-3, rtol=1e-3)


def test_every_stage_learns_online_and_is_saved(views, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "STEPS", 2)
    monkeypatch.setattr(adapter, "TUNE_EVERY", 5)
    monkeypatch.setattr(adapter, "BATCH", 1)
    monkeypatch.setattr(adapter, "NEEDED_GAIN", 100)
    monkeypatch.setattr("tempo_agents.prior.training.ONLINE_STEPS", 1)
    settings = {**PRIOR, "adapt": True, "route": True}
    agent, frozen = shipped(**settings), shipped("cpu", **settings)
    online.learn_online(agent, "tempo/TwoRoom-crossroom-v0", rounds=1, episodes=5, prior=True, budget=30)
    agent.save_pretrained(tmp_path / "agent")
    assert agent.parts.encoder is not None
    for part in (lambda one: one.metric, lambda one: one.parts.prior.network):
        assert protocol.weights_hash(part(agent)) != protocol.weights_hash(part(frozen))
    assert_plans_as_on_the_cpu(tmp_path / "agent", views, **settings)


def test_a_model_that_an_agent_holds_stays_on_its_device(dataset, views):
    agent = shipped("cpu")
    before = agent.plan(*views)
    twin = TempoAgent.fit(agent.world_model, list(dataset.read(range(3))), steps=1, device=NAME)
    assert twin.encode(views[0]).device == DEVICE and np.array_equal(agent.plan(*views), before)
