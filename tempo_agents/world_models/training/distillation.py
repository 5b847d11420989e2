"""Teaching a new encoder to give a trained one's latents, from augmented frames and with no stored scenery.

The latent space stays as it is, so the predictor, the distance, the prior and the guide all carry over.
"""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tempo_agents.world_models.compact.encoders import DeepKeypointEncoder
from tempo_agents.world_models.compact.model import CompactConfig, CompactWorldModel
from tempo_agents.world_models.protocol import WorldModel
from tempo_agents.world_models.recipe import Distillation
from tempo_agents.world_models.training.augmentation import augmented
from tempo_agents.world_models.training.clips import Clips
from tempo_agents.world_models.training.optimisation import Stage, optimise
from tempo_datasets import Dataset, InputError

BATCH_STATISTICS_SHARE = 0.7  # of the steps; the rest use running ones, whose targets do not jitter


def distillable(model: WorldModel) -> CompactWorldModel:
    if type(model) is not CompactWorldModel or model.tiled or model.core:
        raise InputError(
            "Only a compact lewm or pldm model of one camera can be distilled. "
            "For others, use `tempo train --augment`."
        )
    return model


def distilled(
    teacher: CompactWorldModel, data: Dataset, recipe: Distillation, device: torch.device, work: Path
) -> CompactWorldModel:
    """A copy of `teacher` with the new encoder. Its checkpoints go to `work`."""
    train = data.indices("train")[: recipe.episodes]
    every = max(1, teacher.action_block // data.frame_stride)
    clips, model = Clips.read(data, train, every, teacher.config), copy.deepcopy(teacher).to(device)
    frames, targets = clips.frames, clips.latents(model)

    torch.manual_seed(recipe.seed)
    model.config = replace(
        teacher.config, encoder="deep", keypoints=2 * CompactConfig.keypoints, subtract_scenery=False
    )
    model.encoder = DeepKeypointEncoder(model.config).to(device)

    def losses(step: int, rng: np.random.Generator) -> tuple[dict[str, Tensor], Tensor]:
        model.encoder.train(step < BATCH_STATISTICS_SHARE * recipe.steps)
        rows = rng.integers(len(frames), size=recipe.batch_size)
        latents = model.encode(augmented(frames[rows].to(device), recipe.hue_at(step)))
        # Not squared, so that the few frames that the teacher misreads do not sway it.
        error = (latents - targets[rows]).norm(dim=1).mean()
        return {"total": error}, targets[rows]  # a student's latents start alike, which is no collapse

    optimise(model, Stage("distillation", recipe.steps, model.encoder, losses), recipe, work)
    return model.eval()
