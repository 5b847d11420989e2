import copy
import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

from tempo_agents import InputError, TempoAgent
from tempo_agents.adaptation import Adapter, Experience, TunedEncoder, adapter, tuning
from tempo_agents.adaptation.tuning import Clips, unexplained
from tempo_agents.cli import main
from tempo_agents.experiments import online
from tempo_agents.experiments.arms import describe_arm
from tempo_agents.experiments.online import learn_online
from tempo_agents.metric.buffer import thinned
from tempo_agents.world_models import FullConfig, FullWorldModel
from tempo_agents.world_models.protocol import FrozenModel, tensors_hash, weights_hash
from tempo_envs import Blur

from helpers import QUICK_FLAGS, interrupt_call, starts

CPU = torch.device("cpu")
BLURRED = {"shift": "blur", "severity": 5}


@pytest.fixture
def brief(monkeypatch):
    """A short tuning after every 5 episodes, which is always kept."""
    monkeypatch.setattr(tuning, "STEPS", 3)
    monkeypatch.setattr(adapter, "TUNE_EVERY", 5)
    monkeypatch.setattr(adapter, "NEEDED_GAIN", 100)


def experiences(dataset, change=lambda frames: frames, change_goals=False):
    for episode in dataset.read(range(len(dataset))):
        frames, blocks = torch.from_numpy(episode.frames), torch.from_numpy(episode.actions).reshape(-1, 10)
        goal = frames[len(frames) // 2]
        yield Experience(change(frames), blocks, change(goal) if change_goals else goal)


def tuned_on(agent, episodes):
    learner = agent.with_settings(adapt=True).decider.stages.encoder.adapter
    for episode in episodes:
        learner.add(episode)
    return learner.tune(None)


@pytest.mark.slow
def test_from_its_own_episodes_an_agent_learns_to_read_blurred_frames(agent, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "STEPS", 200)
    learner, model = agent.with_settings(adapt=True), weights_hash(agent.world_model)
    with torch.no_grad():
        learn_online(learner, "tempo/TwoRoom-v0", rounds=1, metric=False, goal_offset=40, **BLURRED)
    (clean, goals), (blurred, _) = starts(20), starts(20, **BLURRED)
    before, after = (
        (one.encode(blurred) - agent.encode(clean)).norm(dim=1).median() for one in (agent, learner)
    )
    assert after < before / 3
    assert torch.equal(learner.encode(goals, goals=True), agent.encode(goals))
    assert weights_hash(agent.world_model) == model and weights_hash(learner.metric) == weights_hash(
        agent.metric
    )
    assert all(weight.grad is None for weight in agent.world_model.parameters())

    learner.save_pretrained(tmp_path / "agent")
    loaded = TempoAgent.from_pretrained(tmp_path / "agent", device="cpu")
    assert np.array_equal(loaded.plan(blurred[:2], goals[:2]), learner.plan(blurred[:2], goals[:2]))
    assert torch.equal(loaded.with_settings(adapt=False).encode(blurred), agent.encode(blurred))


def test_without_a_shift_the_copy_is_dropped(agent, dataset, monkeypatch):
    monkeypatch.setattr(tuning, "STEPS", 60)
    assert tuned_on(agent, experiences(dataset)) is None


@pytest.mark.parametrize("shifted", [False, True])
def test_the_copy_reads_goal_frames_only_if_they_are_shifted_too(agent, dataset, brief, shifted):
    assert tuned_on(agent, experiences(dataset, lambda frames: frames // 2, shifted)).reads_goals == shifted


def test_a_correction_is_kept_where_it_helps_and_is_saved_with_the_agent(agent, dataset, tmp_path):
    def dimmed(frames):
        return (frames * torch.linspace(0.5, 1, 32)[:, None]).byte()

    encoder = tuned_on(agent, experiences(dataset, dimmed))
    assert encoder.correction.names == ("flat_field",) and encoder.model is agent.world_model
    learner = TempoAgent(replace(agent.parts, encoder=encoder), agent.settings.changed(adapt=True), CPU)
    clean = torch.from_numpy(starts(20)[0])
    before, after = (
        (one.encode(dimmed(clean)) - agent.encode(clean)).norm(dim=1).median() for one in (agent, learner)
    )
    assert after < before / 10

    learner.save_pretrained(tmp_path / "agent")
    loaded = TempoAgent.from_pretrained(tmp_path / "agent", device="cpu")
    assert torch.equal(loaded.encode(dimmed(clean)), learner.encode(dimmed(clean)))
    hashes = [describe_arm(one)["tuned_encoder_sha256"] for one in (loaded, learner)]
    assert hashes[0] == hashes[1] != weights_hash(agent.world_model)


@pytest.mark.parametrize("severity", [6, 8])
def test_blur_which_no_correction_mends_goes_straight_to_tuning(agent, dataset, monkeypatch, severity):
    def blurred(frames):
        return torch.from_numpy(np.stack([blur.corrupt(frame) for frame in frames.numpy()]))

    monkeypatch.setattr(tuning, "STEPS", 1)
    monkeypatch.setattr(adapter, "NEEDED_GAIN", 100)
    blur = Blur(gym.make("tempo/TwoRoom-v0"), severity)
    assert tuned_on(agent, experiences(dataset, blurred)).changes(agent.world_model) == ["tuning"]


@pytest.mark.parametrize(
    ("change", "kept"),
    [(lambda frames: frames.roll(3, -2), ["registration"]), (lambda frames: frames.flip(-1), [])],
    ids=["slid", "recoloured"],
)
def test_an_agent_with_few_latents_corrects_frames_and_never_tunes(agent, dataset, brief, change, kept):
    few = TempoAgent(replace(agent.parts, expert=thinned(agent.parts.expert, 30)), agent.settings, CPU)
    learner = few.with_settings(adapt=True).decider.stages.encoder
    for episode in experiences(dataset, change):
        learner.learn(episode)
    assert learner.adapter.seen >= 2 * adapter.TUNE_EVERY
    assert (learner.tuned.changes(agent.world_model) if learner.tuned else []) == kept


def test_a_collapsed_encoder_explains_nothing(agent, dataset):
    collapsed, clips = (
        copy.deepcopy(agent.world_model),
        Clips([one[:2] for one in experiences(dataset)], 3, CPU),
    )
    with torch.no_grad():
        collapsed.encoder.heatmaps[2].weight.mul_(1e-3)
    assert unexplained(agent.world_model, agent.world_model, clips) < 0.5
    assert unexplained(agent.world_model, collapsed, clips) > 1


def test_a_clip_pairs_each_frame_with_the_block_that_leaves_it_and_starts_held_still():
    clips = Clips([(torch.arange(1, 6), torch.arange(1.0, 5)[:, None])], 3, CPU)
    frames, blocks = clips[np.arange(len(clips))]
    assert frames.tolist() == [[1, 1, 1, 2, 3, 4], [1, 1, 2, 3, 4, 5]]
    assert blocks[..., 0].tolist() == [[0, 0, 1, 2, 3], [0, 1, 2, 3, 4]]


def test_a_full_size_model_has_its_encoder_tuned_and_not_its_predictor(dataset, brief):
    sizes = {"encoder_depth": 1, "depth": 1, "heads": 2, "mlp_width": 8, "projector_width": 8}
    model = FullWorldModel(FullConfig(2, image_size=32, patch_size=16, **sizes))
    learner = Adapter(FrozenModel(model, CPU), torch.zeros(adapter.FEWEST_KNOWN, 192), seed=0)
    for episode in list(experiences(dataset))[:6]:
        learner.add(episode)
    saved = learner.tune(None).tensors(model)
    assert {name.split(".")[1] for name in saved if "." in name} == {"encoder", "projector"}
    assert tensors_hash(TunedEncoder.from_tensors(model, saved).tensors(model)) == tensors_hash(saved)


@pytest.mark.slow
def test_learning_that_is_killed_goes_on_to_the_same_agent(agent, brief, tmp_path, monkeypatch):
    def learned(**keywords):
        learner = agent.with_settings(route=True, adapt=True)
        learn_online(
            learner,
            "tempo/TwoRoom-v0",
            rounds=2,
            episodes=5,
            metric=False,
            budget=60,
            goal_offset=75,
            **BLURRED,
            **keywords,
        )
        parts = learner.parts
        return weights_hash(parts.encoder.model), tensors_hash(parts.guide.tensors()), parts.provenance

    whole = learned()
    calls = interrupt_call(monkeypatch, online, "roll_out", 2)
    with pytest.raises(KeyboardInterrupt):
        learned(checkpoint=tmp_path / "checkpoint.pt")
    assert learned(checkpoint=tmp_path / "checkpoint.pt") == whole and len(calls) == 3


def test_shifts_adapts_on_train_windows_under_each_shift_and_says_so(in_tmp, monkeypatch):
    monkeypatch.setattr(tuning, "STEPS", 3)
    flags = ["--shift", "blur", "--adapt", "--adapt-rounds", "1", "--offset", "10", "--windows", "2"]
    calls = interrupt_call(monkeypatch, online, "roll_out", 0)
    assert (
        main(["shifts", *flags, "--image-size", "32", "--gif-windows", "0", *QUICK_FLAGS, "--out", "run"])
        == 0
    )
    record = json.loads((in_tmp / "run/results.json").read_text())
    clean, blurred = record["conditions"]
    assert not clean["learned"] and clean["outcomes"]["adapt (ours)"] == clean["outcomes"]["TEMPO"]
    assert blurred["learned"]["adapt (ours)"]["adapt_episodes"] == 50
    assert blurred["learned_metric_sha256"] == {"adapt (ours)": record["arms"]["TEMPO"]["metric_sha256"]}
    assert [envs._envs[0].spec.kwargs["split"] for _, envs, _ in calls] == ["train"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["evaluate", "--adapt"], "need a shift"),
        (["evaluate", "--route", "--model", "none"], "need a model"),
        (["shifts", "--adapt-rounds", "3"], "needs --adapt"),
    ],
)
def test_flags_that_would_do_nothing_are_refused(flags, message, in_tmp, capsys):
    assert main(flags) == 2 and message in capsys.readouterr().err


def test_frames_of_two_sizes_and_a_model_without_weights_are_refused(agent, dataset):
    first = next(experiences(dataset))
    with pytest.raises(InputError, match="one size"):
        tuned_on(agent, [first._replace(goal=first.goal[:8])])
    bare = type("Bare", (), {"encode": None, "rollout": None, "context_length": 1, "action_block": 5})()
    with pytest.raises(InputError, match="torch module"):
        Adapter(FrozenModel(bare, CPU), torch.zeros(1, 2), seed=0)
