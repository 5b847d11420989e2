import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from tempo_agents import InputError
from tempo_agents.pretrained.storage import read_agent
from tempo_agents.world_models.protocol import weights_hash
from tempo_agents.world_models.recipe import Recipe
from tempo_agents.world_models.training import optimisation
from tempo_agents.world_models.training.anchors import Anchors
from tempo_agents.world_models.training.compact import train_world_model
from tempo_agents.world_models.training.objectives import Objective

from helpers import interrupt_call

EPISODES, LENGTH, RED = 100, 6, torch.tensor([230, 50, 60], dtype=torch.uint8)


def anchors_of(frames):
    torch.manual_seed(0)
    rows = torch.arange(len(frames)).view(-1, LENGTH)
    return Anchors.of(frames, rows[:, :-1].flatten(), rows[:, 1:].flatten())


def explained(inputs, target):
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    return 1 - np.var(inputs @ np.linalg.lstsq(inputs, target, rcond=None)[0] - target) / np.var(target)


@pytest.fixture(scope="module")
def scene():
    """A large grey arm jumps about. A red cube and a larger red lamp change only between episodes."""
    rng = np.random.default_rng(0)
    frames = torch.full((EPISODES * LENGTH, 32, 32, 3), 40, dtype=torch.uint8)
    cubes = rng.integers(8, 29, (EPISODES, 2)).repeat(LENGTH, 0)
    lit, hidden = ((rng.random(EPISODES) < share).repeat(LENGTH) for share in (0.6, 0.15))
    for frame, (y, x), on, away in zip(frames, cubes, lit, hidden, strict=True):
        top, left = rng.integers(20, size=2)
        frame[top : top + 12, left : left + 12] = 200
        if on:
            frame[:5, :5] = RED
        if not away:
            frame[y : y + 3, x : x + 3] = RED
    return anchors_of(frames), cubes, lit, hidden


def test_a_spot_follows_a_loose_thing_and_not_a_fixture_of_its_colour(scene):
    anchors, cubes, _, hidden = scene
    assert np.array_equal(anchors.shown[:, 0], ~hidden)
    for axis in range(2):
        assert np.corrcoef(anchors.values[~hidden, axis], cubes[~hidden, axis])[0, 1] > 0.98


def test_the_slow_features_hold_what_seldom_changes(scene):
    anchors, _, lit, _ = scene
    assert explained(anchors.values[:, 4:], lit.astype(float)) > 0.8


def test_an_anchor_that_a_frame_does_not_show_leaves_the_latent_free(scene):
    anchors, *_, hidden = scene
    rows = torch.arange(len(hidden))
    latents = torch.cat([anchors.values, torch.randn(len(rows), 22)], 1)
    latents[hidden, :2] = 5
    assert anchors.error(latents, rows) == 0
    assert anchors.error(latents + 1, rows) > 0.5


def test_grey_frames_have_slow_features_alone_and_still_ones_are_refused():
    anchors = anchors_of(torch.randint(256, (12, 8, 8, 1), dtype=torch.uint8).expand(-1, -1, -1, 3))
    assert anchors.values.isfinite().all() and anchors.shown[:, 4:].all() and not anchors.shown[:, :4].any()
    with pytest.raises(InputError, match=r"Nothing moves.*anchor_weight"):
        anchors_of(torch.zeros(12, 8, 8, 3, dtype=torch.uint8))
    for weight in (-1, math.nan):
        with pytest.raises(InputError, match="anchor_weight"):
            Recipe(anchor_weight=weight)


def test_training_with_anchors_is_recorded_and_resumes(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(optimisation, "CHECKPOINT_EVERY", 2)
    recipe = Recipe(steps=6, batch_size=8, anchor_weight=2)
    anchored = train_world_model(dataset.path, tmp_path / "anchored", recipe)
    plain = train_world_model(dataset.path, tmp_path / "plain", replace(recipe, anchor_weight=0))
    assert weights_hash(anchored) != weights_hash(plain)
    assert read_agent(tmp_path / "anchored").provenance["train"]["loss_weights"]["anchor"] == 2

    interrupt_call(monkeypatch, Objective, "forward", 4)
    with pytest.raises(KeyboardInterrupt):
        train_world_model(dataset.path, tmp_path / "model", recipe)
    assert weights_hash(train_world_model(dataset.path, tmp_path / "model", recipe)) == weights_hash(anchored)
