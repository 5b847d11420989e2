from dataclasses import replace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tempo_agents import InputError, TempoAgent, evaluate
from tempo_agents.experiments import online
from tempo_agents.making.rounds import Schedule, fit_agent
from tempo_agents.metric import MetricSettings
from tempo_agents.planning.settings import SearchSettings
from tempo_agents.pretrained.storage import read_agent
from tempo_agents.world_models import CompactConfig, CompactWorldModel
from tempo_agents.world_models.protocol import weights_hash
from tempo_agents.world_models.recipe import Recipe
from tempo_agents.world_models.training import optimisation, stages
from tempo_agents.world_models.training.augmentation import augmented, hue_rotations
from tempo_agents.world_models.training.clips import Clips
from tempo_agents.world_models.training.compact import train_world_model
from tempo_agents.world_models.training.objectives import Objective, action_error, prediction_error
from tempo_datasets import Episode, EpisodeFile, write_episodes
from tempo_envs.collection import Collection, collect

from helpers import QUICK, interrupt_call

TINY = Recipe(steps=6, batch_size=8)


def counting_episode(first, steps, stride):
    """Each frame and each action holds its step's number."""
    numbers = first + np.arange(steps + 1)
    frames = np.broadcast_to(numbers[::stride, None, None, None], (steps // stride + 1, 32, 32, 3))
    return Episode(frames.astype(np.uint8), np.stack([numbers[:-1], -numbers[:-1]], 1), stride)


@pytest.mark.parametrize("stride", [1, 5])
def test_clips_pair_frames_with_the_actions_between_them(stride):
    episodes = [
        counting_episode(0, 20, stride),
        counting_episode(50, 5, stride),
        counting_episode(100, 15, stride),
    ]
    clips = Clips(episodes, sum(len(one.frames) for one in episodes), CompactConfig(2))
    rows, blocks = clips.sample(200, 3, np.random.default_rng(0))
    frames = clips.frames[rows]
    first = frames[:, 0, 0, 0, 0, None].long()
    assert set(first.flatten().tolist()) == {*range(0, 6, stride), 100}
    assert torch.equal(frames[:, :, 0, 0, 0].long(), first + torch.tensor([0, 5, 10, 15]))
    assert torch.equal(blocks.reshape(200, 15, 2)[..., 0].long(), first + torch.arange(15))


def test_a_single_scene_batch_keeps_to_one_scene():
    episodes = [replace(counting_episode(50 * place, 20, 5), scene=place % 2) for place in range(4)]
    clips, rng = Clips(episodes, 20, CompactConfig(2)), np.random.default_rng(0)
    batches = [clips.sample(40, 3, rng, single_scene=True)[0] for _ in range(10)]
    assert {tuple((rows // 5).unique().tolist()) for rows in batches} == {(0, 2), (1, 3)}


@pytest.fixture
def clip():
    torch.manual_seed(0)
    model = CompactWorldModel(CompactConfig(2))
    model.action_mean.fill_(0.2)
    model.action_std.fill_(0.5)
    return model, 0.5 * torch.randn(16, 4, 32), torch.randn(16, 3, 10)


def test_training_predicts_as_the_planner_rolls_out(clip):
    model, latents, blocks = clip
    padded = torch.cat([torch.zeros(16, 2, 10), blocks], 1)
    predicted = [
        model.rollout(latents[:, rows], padded[:, t : t + 2], blocks[:, None, t : t + 1])[:, 0, 0]
        for t, rows in enumerate([[0, 0, 0], [0, 0, 1], [0, 1, 2]])
    ]
    expected = (torch.stack(predicted, 1) - latents[:, 1:]).square().mean()
    torch.testing.assert_close(prediction_error(model, latents, blocks), expected)


def test_the_pldm_objective_matches_appendix_d_in_numpy(clip):
    z = clip[1].numpy()
    centred = z - z.mean(0)
    variance, in_time = (
        np.maximum(0, 1 - np.sqrt(centred.var(axis, ddof=1) + 1e-4)).mean() for axis in (0, 1)
    )
    covariance = np.mean([np.cov(z[:, t].T)[~np.eye(32, dtype=bool)] ** 2 for t in range(4)])
    regularisers = 18 * variance + 12 * covariance + 0.2 * np.mean(np.diff(z, axis=1) ** 2) + 0.7 * in_time
    terms = Objective(Recipe("pldm"))(clip[1], prediction_error(*clip))
    assert (terms["total"] - terms["prediction"]).item() == pytest.approx(regularisers, rel=1e-4)


@pytest.fixture(scope="module")
def larger_dataset(tmp_path_factory):
    return collect("tworoom", tmp_path_factory.mktemp("data") / "larger.h5", Collection(200), workers=1)


@pytest.mark.parametrize("objective", ["lewm", "pldm"])
@pytest.mark.slow
def test_a_model_trained_from_nothing_plans_above_the_floor(objective, larger_dataset, tmp_path, caplog):
    model = train_world_model(larger_dataset.path, tmp_path / "model", Recipe(objective, 700, 32))
    trained = weights_hash(model)
    agent = TempoAgent.fit(model, larger_dataset, steps=200, samples=100, iterations=10, elites=10)
    *_, row = evaluate({"new": agent}, "tworoom", windows=30, image_size=32, skip_solved=True).rows()
    assert row["success"] >= 60 and row["vs_random_low"] > 0
    assert weights_hash(model) == trained and "collapsed" not in caplog.text
    losses = EventAccumulator(str(tmp_path / "model/tensorboard/joint")).Reload().Scalars("loss/total")
    assert losses[-1].value < losses[0].value / 2


def test_stopped_training_resumes_to_the_same_weights(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(optimisation, "CHECKPOINT_EVERY", 2)
    unbroken = train_world_model(dataset.path, tmp_path / "unbroken", TINY, device="cpu")
    steps = interrupt_call(monkeypatch, Objective, "forward", 6)
    with pytest.raises(KeyboardInterrupt):
        train_world_model(dataset.path, tmp_path / "model", TINY, device="cpu")
    assert not (tmp_path / "model").exists()

    (checkpoint,) = tmp_path.glob("model.partial-*/joint.pt")
    whole = checkpoint.read_bytes()
    for damage, message in [
        (lambda: checkpoint.write_bytes(whole[:5000]), "truncated"),
        (lambda: torch.save({"format_version": 2}, checkpoint), "newer"),
    ]:
        damage()
        with pytest.raises(InputError, match=message):
            train_world_model(dataset.path, tmp_path / "model", TINY, device="cpu")
    checkpoint.write_bytes(whole)

    resumed = train_world_model(dataset.path, tmp_path / "model", TINY, device="cpu")
    assert weights_hash(resumed) == weights_hash(unbroken) and len(steps) == 6 + 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "unbroken"]


def test_with_the_scenery_subtracted_a_model_sees_only_what_moves(dataset, tmp_path):
    train_world_model(dataset.path, tmp_path / "model", replace(TINY, subtract_scenery=True))
    scenery = read_agent(tmp_path / "model").world_model.encoder.scenery.numpy()
    frames = np.concatenate([episode.frames for episode in dataset.read(dataset.indices("eval"))])
    changed = (frames != scenery).any(-1).mean((1, 2))
    assert changed.min() > 0 and changed.max() < 0.15  # the dot, with its faint rim, covers a tenth


def test_action_noise_reaches_only_the_planned_blocks(dataset, tmp_path, monkeypatch):
    steps = interrupt_call(monkeypatch, stages, "rollout_error", 0)
    for noise in (0, 0.5):
        train_world_model(
            dataset.path, tmp_path / f"{noise}", replace(TINY, rollout_steps=1, action_noise=noise)
        )
    (model, _, plain), (_, _, noisy) = steps
    added = (noisy - plain) / model.action_std
    assert not added[:, :2].any() and added[:, 2:].std().item() == pytest.approx(0.5, rel=0.05)


def test_the_rollout_stage_teaches_the_predictor_alone_and_resumes(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(optimisation, "CHECKPOINT_EVERY", 20)
    recipe = replace(TINY, rollout_steps=60)
    before, after = (
        train_world_model(dataset.path, tmp_path / f"{one.rollout_steps}", one) for one in (TINY, recipe)
    )
    assert weights_hash(before.encoder) == weights_hash(after.encoder)
    losses = EventAccumulator(str(tmp_path / "60/tensorboard/rollout")).Reload().Scalars("loss/total")
    assert losses[-1].value < losses[0].value / 2

    steps = interrupt_call(monkeypatch, stages, "rollout_error", 45)
    with pytest.raises(KeyboardInterrupt):
        train_world_model(dataset.path, tmp_path / "model", recipe)
    assert weights_hash(train_world_model(dataset.path, tmp_path / "model", recipe)) == weights_hash(after)
    assert len(steps) == 45 + 20


def test_a_stopped_fit_resumes_to_the_same_metric(dataset, tmp_path, monkeypatch):
    def fit(name):
        schedule = Schedule(offline_steps=5, online_rounds=2, round_episodes=2)
        return fit_agent(
            "lewm/tworoom",
            dataset.path,
            "tworoom",
            tmp_path / name,
            schedule,
            SearchSettings(**QUICK),
            metric_settings=MetricSettings(steps_per_episode=3),
        )

    unbroken = fit("unbroken")
    rounds = interrupt_call(monkeypatch, online, "roll_out", 2)
    with pytest.raises(KeyboardInterrupt):
        fit("agent")
    fit("agent")
    resumed = TempoAgent.from_pretrained(tmp_path / "agent")
    assert weights_hash(resumed.metric) == weights_hash(unbroken.metric) and len(rounds) == 3
    assert resumed.provenance == unbroken.provenance and resumed.provenance["online_episodes"] == 4
    assert weights_hash(resumed.world_model) == weights_hash(
        TempoAgent.from_pretrained("lewm/tworoom").world_model
    )


def test_learning_reads_neither_held_out_episodes_nor_states(dataset, tmp_path):
    def hashes(path):
        model = train_world_model(path, tmp_path / path.stem, TINY, device="cpu")
        return weights_hash(model), weights_hash(TempoAgent.fit(model, path, steps=3, device="cpu").metric)

    scrubbed = [
        Episode(one.frames * (index % 10 != 9), one.actions * (index % 10 != 9), one.frame_stride)
        for index, one in enumerate(dataset.read(range(len(dataset))))
    ]
    write_episodes(tmp_path / "scrubbed.h5", scrubbed)
    assert hashes(tmp_path / "scrubbed.h5") == hashes(dataset.path)


def test_a_collapsed_latent_is_reported(tmp_path, caplog):
    write_episodes(tmp_path / "blank.h5", [Episode(np.zeros((9, 32, 32, 3), np.uint8), np.ones((40, 2)), 5)])
    model = train_world_model(tmp_path / "blank.h5", tmp_path / "model", TINY)
    assert "The latent has collapsed" in caplog.text
    with pytest.raises(InputError, match="collapsed"):
        TempoAgent.fit(model, EpisodeFile(tmp_path / "blank.h5"))


def test_a_world_model_alone_needs_episodes(dataset, tmp_path):
    train_world_model(dataset.path, tmp_path / "model", TINY)
    with pytest.raises(InputError, match="tempo fit"):
        TempoAgent.from_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match="No episode lasts kappa=25"):
        TempoAgent.from_pretrained(tmp_path / "model", dataset=[counting_episode(0, 20, 5)])


def test_lewm_idm_learns_actions_through_the_encoder(larger_dataset, tmp_path):
    recipe = Recipe("lewm-idm", 300, 32, sigreg_weight=0.03, augment=True)
    train_world_model(larger_dataset.path, tmp_path / "model", recipe)
    model = read_agent(tmp_path / "model").world_model
    episodes = list(larger_dataset.read(larger_dataset.indices("eval")))
    rows, blocks = (clips := Clips(episodes, sum(len(one.frames) for one in episodes), model.config)).sample(
        200, 1, np.random.default_rng(0)
    )
    wanted, (here, there) = model.standardise(blocks[:, 0]), model.encode(clips.frames[rows]).unbind(1)
    # Two frames show the sum of a block's five actions, which is a fifth of their variance.
    assert (model.action_head(here, there) - wanted).square().mean() < 0.9 * wanted.square().mean()


@pytest.mark.parametrize("size", [32, 34, 64])
def test_the_deep_encoder_gives_the_action_loss_a_gradient_at_any_size(size):
    model = CompactWorldModel(CompactConfig(2, size, encoder="deep", action_head=8))
    frames = torch.randint(256, (3, 4, size, size, 3), dtype=torch.uint8)
    action_error(model, model.encode(augmented(frames)), torch.ones(3, 3, 10)).backward()
    assert model.encoder.heatmaps[0].weight.grad.any() and model.predictor[0].weight.grad is None


def test_a_hue_rotation_goes_round_the_primaries_and_leaves_grey_alone():
    third, back = hue_rotations(torch.tensor([1 / 3, -1 / 3]))
    red, green, blue = torch.eye(3)
    torch.testing.assert_close(torch.stack([red @ third, red @ back]), torch.stack([green, blue]))
    torch.testing.assert_close(torch.ones(3) @ hue_rotations(torch.linspace(-0.5, 0.5, 9)), torch.ones(9, 3))


def test_a_later_frame_stays_in_its_episode():
    episodes = [counting_episode(0, 60, 5), counting_episode(100, 15, 5)]
    clips = Clips(episodes, 17, CompactConfig(2))
    later = clips.later(torch.tensor([0, 10, 13]).repeat(100), (4, 10), np.random.default_rng(0)).view(100, 3)
    assert [set(column.tolist()) for column in later.T] == [set(range(4, 11)), {12}, {16}]


def test_single_scene_batches_end_on_the_statistics_that_the_model_is_used_with(dataset, tmp_path):
    model = train_world_model(
        dataset.path, tmp_path / "model", replace(TINY, steps=10, single_scene_batches=True)
    )
    assert model.encoder.head[1].num_batches_tracked == 2
