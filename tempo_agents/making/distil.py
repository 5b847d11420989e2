"""From an agent to one whose encoder holds up under blur and changes of colour."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from tempo_agents.devices import pick_device
from tempo_agents.making.episodes import opened_for
from tempo_agents.making.judging import judged
from tempo_agents.pretrained.sources import read_source
from tempo_agents.pretrained.storage import write_agent
from tempo_agents.world_models import verdict
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.protocol import FrozenModel, weights_hash
from tempo_agents.world_models.recipe import Distillation
from tempo_agents.world_models.training.augmentation import augmentations
from tempo_agents.world_models.training.distillation import distillable, distilled
from tempo_datasets import InputError, Source
from tempo_datasets.files import PathLike, atomic, copy_folder, require_free, resumable
from tempo_datasets.source import LATENTS
from tempo_envs.registry import BUILT_IN

logger = logging.getLogger(__name__)


def distil_agent(
    source: PathLike,
    dataset: Source,
    out: Path,
    recipe: Distillation,
    *,
    device: str = "auto",
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> None:
    """Write a copy of the agent `source` with a distilled encoder. The same call resumes a killed run."""
    require_free(out, overwrite, MODEL_FOLDER)
    stored, on = read_source(source, "compact", None, has_dataset=True), pick_device(device)
    teacher, task = distillable(stored.world_model), stored.provenance.get("task")
    if stored.parts is None:
        raise InputError(f"{source} holds a world model alone. Run `tempo fit` on it first.")
    if stored.own:
        raise InputError(
            f"{source} was saved with a {next(iter(stored.own))} of your own. Distil one without."
        )
    data = opened_for(teacher, dataset, task if task in BUILT_IN else None)
    record = {"teacher_sha256": weights_hash(teacher), "data": data.describe(), **asdict(recipe)}
    with (
        resumable(out, record, LATENTS) as work,
        torch.random.fork_rng(devices=[on] if on.type == "cuda" else []),
    ):
        model = distilled(teacher, data, recipe, on, work)
        train = {
            **stored.provenance.get("train", {}),
            "subtract_scenery": False,
            "augment": True,
            "augmentations": augmentations(recipe.hue),
            "distillation": {**record, **(provenance or {})},
        }
        history = {**stored.provenance, "train": train}
        parts = replace(stored.parts, world_model=model, encoder=None, provenance=history)
        history["verdict"] = judged(parts, FrozenModel(model, on), data).provenance["verdict"]
        logger.info("\n".join(verdict.lines(history["verdict"])))
        with atomic(out, overwrite=overwrite, folder=MODEL_FOLDER, work=work) as draft:
            write_agent(draft, parts, stored.settings)
            copy_folder(work / "tensorboard", draft / "tensorboard")
