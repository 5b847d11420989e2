import copy
import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tempo_agents import InputError
from tempo_agents.world_models import FullConfig, FullWorldModel
from tempo_agents.world_models.full.dense import can_pack
from tempo_agents.world_models.full.swm_checkpoint import find_weights, read_checkpoint
from tempo_agents.world_models.protocol import weights_hash

import reference

MEAN, STD = [0.1, -0.2], [0.5, 2.0]


def loaded(folder):
    model = read_checkpoint(find_weights(folder))
    model.set_scaler(MEAN, STD)
    return model


def assert_agree(theirs, ours, batch=2, seen=3, samples=3, horizon=5):
    size = ours.config.image_size
    frames = torch.randint(256, (batch, seen, size, size, 3), dtype=torch.uint8)
    past, candidates = torch.randn(batch, seen - 1, 10), torch.randn(batch, samples, horizon, 10)
    expected = reference.path(theirs, frames, past, candidates)
    raw = [blocks * torch.tensor(STD * 5) + torch.tensor(MEAN * 5) for blocks in (past, candidates)]
    for gradients in (False, True):  # the folded rollout, and the plain one
        with torch.set_grad_enabled(gradients):
            latents = ours.encode(frames)
            path = ours.rollout(latents, *raw)
        torch.testing.assert_close(latents, expected[:, 0, :seen], atol=1e-4, rtol=0)
        torch.testing.assert_close(path, expected[:, :, seen:], atol=1e-4, rtol=0)
    return expected


def test_the_published_layout_agrees_with_an_independent_build(tmp_path):
    theirs = reference.build(reference.PUBLISHED_SIZES)
    saved = torch.load(reference.save(theirs, tmp_path) / "weights.pt", weights_only=True)
    assert len(saved) == 303 and sum(tensor.numel() for tensor in saved.values()) == 18_042_672
    ours = loaded(tmp_path)
    assert ours.config == FullConfig(action_dim=2)
    expected = assert_agree(theirs, ours)
    assert (expected[0, 0] - expected[1, 0]).abs().mean(-1).min() > 0.01  # frames matter
    assert (expected[0, 0, 3:] - expected[0, 1, 3:]).abs().mean(-1).min() > 0.01  # and so do actions


@pytest.mark.parametrize(
    ("old_names", "changes"),
    [
        (False, {"kind": "PLDM"}),
        (True, {"norm": nn.LayerNorm, "inner": 32}),
        (False, {"norm": None, "sizes": reference.SMALL_SIZES | {"heads": 1}}),
    ],
)
def test_other_checkpoints_in_either_naming(tmp_path, old_names, changes):
    theirs = reference.build(**changes)
    assert_agree(theirs, loaded(reference.save(theirs, tmp_path, old_names)))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    theirs = reference.build()
    return theirs, loaded(reference.save(theirs, tmp_path_factory.mktemp("pair")))


@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 4), st.integers(1, 6))
def test_any_batch_history_and_horizon(pair, batch, seen, samples, horizon):
    assert_agree(*pair, batch, seen, samples, horizon)


def test_from_one_real_frame_predictions_fill_the_window_as_in_their_rollout(pair):
    ours = copy.deepcopy(pair[1])
    ours.context_length = 1
    assert_agree(pair[0], ours, seen=1)


@torch.no_grad()
def test_the_folded_matrices_follow_a_change_of_weights(tmp_path):
    theirs = reference.build()
    ours = loaded(reference.save(theirs, tmp_path))
    assert_agree(theirs, ours)
    for model in (theirs, ours):
        model.predictor.transformer.layers[0].attn.to_qkv.weight.mul_(3)
    assert_agree(theirs, ours)


class Runs:
    def __reduce__(self):
        return print, ("it ran",)


def edit_tensors(folder, change):
    tensors = torch.load(folder / "weights.pt", weights_only=True)
    change(tensors)
    torch.save(tensors, folder / "weights.pt")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda at: edit_tensors(at, lambda all: all.pop("encoder.layernorm.bias")), "layernorm.bias"),
        (lambda at: edit_tensors(at, lambda all: all.update(extra=torch.ones(1))), "layout.*extra"),
        (lambda at: (at / "weights.pt").write_bytes((at / "weights.pt").read_bytes()[:999]), "truncated"),
        (lambda at: torch.save(Runs(), at / "weights.pt"), "plain dict of tensors"),
        (lambda at: (at / "weights_epoch_2.pt").touch(), "2 checkpoints. Name one"),
        (lambda at: (at / "config.json").unlink(), "config.json is missing"),
        (
            lambda at: (at / "config.json").write_text(
                '{"_target_": "os.system", "predictor": {"heads": 3}}'
            ),
            "describes a system, not a LeWM",
        ),
    ],
)
def test_a_damaged_checkpoint_is_refused(pair, tmp_path, capsys, damage, message):
    damage(reference.save(pair[0], tmp_path))
    with pytest.raises(InputError, match=message):
        loaded(tmp_path)
    assert "it ran" not in capsys.readouterr().out


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_whole_training_config_saved_on_windows(pair, tmp_path, encoding):
    config = json.dumps({"seed": 1, "model": reference.config_of(pair[0])}, indent=1)
    (reference.save(pair[0], tmp_path) / "config.json").write_text(config, encoding, newline="\r\n")
    assert loaded(tmp_path).config == pair[1].config


def test_frames_that_are_too_small_are_refused():
    model = FullWorldModel(FullConfig(2, encoder_depth=1, depth=1))
    with pytest.raises(InputError, match="224 px or more, got 32 x 32"):
        model.encode(torch.zeros(32, 32, 3, dtype=torch.uint8))


@torch.no_grad()
def test_bf16_is_close_and_leaves_float32_exact(tmp_path):
    theirs = reference.build()
    ours = loaded(reference.save(theirs, tmp_path))
    inputs = torch.randn(2, 3, 64), torch.randn(2, 2, 10), torch.randn(2, 4, 5, 10)
    with torch.autocast("cpu", torch.bfloat16):
        rough = ours.rollout(*inputs)
    assert 1e-5 < (rough - ours.rollout(*inputs)).abs().max() < 0.05
    assert_agree(theirs, ours)


@pytest.mark.parametrize("most_rows", [0, 10**6])
def test_packed_and_plain_products_agree_with_theirs(tmp_path, monkeypatch, most_rows):
    monkeypatch.setattr("tempo_agents.world_models.full.dense.MOST_PACKED_ROWS", most_rows)
    theirs = reference.build()
    assert_agree(theirs, loaded(reference.save(theirs, tmp_path)))


@pytest.mark.parametrize("lacking", ["oneDNN", "its private operators"])
def test_a_build_of_torch_without_them_takes_the_plain_route(tmp_path, monkeypatch, lacking):
    if lacking == "oneDNN":
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    else:
        monkeypatch.setattr(torch.ops, "mkldnn", object())
    theirs = reference.build()
    assert_agree(theirs, loaded(reference.save(theirs, tmp_path)))
    assert not can_pack()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda tensors: {"state_dict": {"sigreg.t": torch.ones(1), **under("model.", tensors)}, "epoch": 3},
        lambda tensors: {"model": under("module._orig_mod.", tensors), "optimizer": {}},
        lambda tensors: {
            "model_state_dict": {
                k.replace("predictor.", "predictor._orig_mod."): v for k, v in tensors.items()
            }
        },
    ],
    ids=["Lightning", "DDP and compile", "a compiled part"],
)
def test_a_checkpoint_as_a_training_script_saves_it(pair, tmp_path, wrap):
    reference.save(pair[0], tmp_path)
    torch.save(wrap(torch.load(tmp_path / "weights.pt", weights_only=True)), tmp_path / "weights.pt")
    (tmp_path / "config.json").write_text(
        json.dumps({**reference.config_of(pair[0]), "_target_": "jepa.JEPA"})
    )
    assert weights_hash(loaded(tmp_path)) == weights_hash(pair[1])


def under(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}
