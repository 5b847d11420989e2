from dataclasses import replace

import pytest
import torch

from tempo_agents import InputError, TempoAgent
from tempo_agents.cli import main
from tempo_agents.experiments.arms import describe_arm
from tempo_agents.experiments.seen import seen_shifts
from tempo_agents.making.distil import distil_agent
from tempo_agents.world_models import CompactWorldModel, FullConfig, FullWorldModel
from tempo_agents.world_models.protocol import weights_hash
from tempo_agents.world_models.recipe import Distillation
from tempo_agents.world_models.training import distillation, optimisation
from tempo_agents.world_models.training.augmentation import AUGMENTATIONS

from helpers import interrupt_call, starts

BRIEF = Distillation(episodes=5, steps=4, batch_size=4)


def test_the_command_replaces_the_encoder_alone_and_says_what_it_has_seen(agent, dataset, in_tmp):
    flags = ["--dataset", str(dataset.path), "--steps", "3", "--episodes", "5"]
    assert main(["distil", "--model", "lewm/tworoom", *flags]) == 0
    student = TempoAgent.from_pretrained("runs/tworoom-distilled", device="cpu")
    for part in (lambda one: one.world_model.predictor, lambda one: one.metric):
        assert weights_hash(part(student)) == weights_hash(part(agent))
    assert student.parts.prior and student.parts.guide and student.world_model.config.encoder == "deep"
    train = student.provenance["train"]
    assert train["distillation"]["teacher_sha256"] == weights_hash(agent.world_model)
    assert train["augmentations"] == AUGMENTATIONS
    assert seen_shifts(describe_arm(student), {"shift": "blur+noise"}) == ["blur"]
    assert main(["distil", "--model", "lewm/tworoom", *flags]) == 2  # its folder is taken


def test_the_student_reads_recoloured_frames_as_its_teacher_reads_clean_ones(agent, dataset, tmp_path):
    recipe, teacher = Distillation(steps=300, batch_size=16), agent.world_model
    student = distillation.distilled(teacher, dataset, recipe, agent.device, tmp_path)
    clean, shifted = (torch.from_numpy(starts(20, **how)[0]) for how in ({}, {"shift": "colour_jitter"}))
    with torch.no_grad():
        wanted, found = teacher.encode(clean), student.encode(shifted)
    assert (found - wanted).norm(dim=1).median() < (wanted - wanted.roll(1, 0)).norm(dim=1).median() / 3


def test_a_rotation_of_the_hue_changes_the_student_and_is_recorded(dataset, tmp_path):
    students = []
    for hue in (0.0, 0.25):
        distil_agent("lewm/tworoom", dataset, tmp_path / str(hue), replace(BRIEF, hue=hue))
        students.append(TempoAgent.from_pretrained(tmp_path / str(hue), device="cpu"))
    assert len({weights_hash(one.world_model) for one in students}) == 2
    assert "0.25 of a turn" in students[1].provenance["train"]["augmentations"][-1]
    with pytest.raises(InputError, match="hue"):
        Distillation(hue=18)


def test_a_student_has_no_stored_scenery(agent, dataset, tmp_path):
    teacher = CompactWorldModel(replace(agent.world_model.config, subtract_scenery=True))
    student = distillation.distilled(teacher, dataset, BRIEF, agent.device, tmp_path)
    assert student.encoder.scenery is None and teacher.encoder.scenery is not None


def test_a_killed_run_goes_on_to_the_same_agent(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(optimisation, "CHECKPOINT_EVERY", 2)
    distil_agent("lewm/tworoom", dataset, tmp_path / "whole", BRIEF)
    calls = interrupt_call(monkeypatch, distillation, "augmented", 4)
    with pytest.raises(KeyboardInterrupt):
        distil_agent("lewm/tworoom", dataset, tmp_path / "killed", BRIEF)
    distil_agent("lewm/tworoom", dataset, tmp_path / "killed", BRIEF)
    whole, killed = ((tmp_path / one / "model.safetensors").read_bytes() for one in ("whole", "killed"))
    assert whole == killed and len(calls) == 6


def test_what_cannot_be_distilled_is_refused_with_the_fix(dataset, tmp_path):
    sizes = {"encoder_depth": 1, "depth": 1, "heads": 2, "mlp_width": 8, "projector_width": 8}
    with pytest.raises(InputError, match="tempo train --augment"):
        distillation.distillable(FullWorldModel(FullConfig(2, image_size=32, patch_size=16, **sizes)))
    with pytest.raises(InputError, match="TwoRoom"):
        distil_agent("lewm/pusht", dataset, tmp_path / "agent", BRIEF)
