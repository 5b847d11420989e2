"""The two stages of a compact model's training, each as what it trains and the loss of one step."""

import numpy as np
import torch
from torch import Tensor

from tempo_agents.world_models.compact.model import CompactWorldModel
from tempo_agents.world_models.recipe import Recipe
from tempo_agents.world_models.training.augmentation import augmented
from tempo_agents.world_models.training.clips import Clips
from tempo_agents.world_models.training.objectives import (
    Objective,
    action_error,
    prediction_error,
    rollout_error,
)
from tempo_agents.world_models.training.optimisation import Stage, settle_batch_norms

ROLLOUT_BATCH, ROLLOUT_BLOCKS = 256, 3
EPISODE_START_SHARE = 0.3
LATER_BLOCKS = 4, 10  # from a clip's first frame to the far one that its actions are also predicted from


def joint_stage(model: CompactWorldModel, clips: Clips, recipe: Recipe) -> Stage:
    """The objective itself, on the encoder and the predictor."""
    device = model.action_mean.device
    objective = Objective(recipe).to(device)

    def losses(step: int, rng: np.random.Generator) -> tuple[dict[str, Tensor], Tensor]:
        model.encoder.noise = recipe.noise_at(step)
        rows, blocks = clips.sample(recipe.batch_size, model.context_length, rng, recipe.single_scene_batches)
        if recipe.single_scene_batches:
            settle_batch_norms(model, step, recipe.steps)
        if recipe.action_head:
            rows = torch.cat([rows, clips.later(rows[:, 0], LATER_BLOCKS, rng)[:, None]], dim=1)
        frames, blocks = clips.frames[rows].to(device), blocks.to(device)
        frames = _augmented(model, frames) if recipe.augment else frames
        encoded = model.encode(frames)
        latents = encoded[:, : model.context_length + 1]
        further = (
            {"action": action_error(model, latents, blocks, encoded[:, -1])} if recipe.action_head else {}
        )
        terms = objective(latents, prediction_error(model, latents, blocks), **further)
        if model.tiled:
            terms["lone_image"] = model.encoder.lone_image_error(frames[:, 0], latents[:, 0])
            terms["total"] = terms["total"] + terms["lone_image"]
        return terms, latents

    return Stage("joint", recipe.steps, model, losses)


def _augmented(model: CompactWorldModel, frames: Tensor) -> Tensor:
    for picture in model.pictures(frames := frames.float()):
        picture.copy_(augmented(picture.clone()))
    return frames


def rollout_stage(model: CompactWorldModel, clips: Clips, recipe: Recipe) -> Stage:
    """The predictor alone, fed its own predictions. With no frames to encode, it sees far more clips."""
    device, context = model.action_mean.device, model.context_length
    table = clips.latents(model)

    def losses(step: int, rng: np.random.Generator) -> tuple[dict[str, Tensor], Tensor]:
        rows, blocks = clips.sample(ROLLOUT_BATCH, context - 1 + ROLLOUT_BLOCKS, rng)
        # Some clips begin as the agent's episodes do, with the first frame held still.
        held = round(EPISODE_START_SHARE * ROLLOUT_BATCH)
        rows[:held, : context - 1], blocks[:held, : context - 1] = rows[:held, context - 1, None].clone(), 0
        latents, blocks = table[rows], blocks.to(device)
        if recipe.action_noise:
            planned = blocks[:, context - 1 :]
            planned += recipe.action_noise * model.action_std * torch.randn(planned.shape).to(device)
        return {"total": rollout_error(model, latents, blocks)}, latents

    return Stage("rollout", recipe.rollout_steps, model.predictor, losses)
