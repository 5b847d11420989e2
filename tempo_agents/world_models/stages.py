"""The two stages of a compact model's training, each as what it trains and the loss of one step."""

import numpy as np
import torch
from torch import Tensor

from tempo_agents.world_models.clips import Clips
from tempo_agents.world_models.compact import CompactWorldModel
from tempo_agents.world_models.objectives import Objective, prediction_error, rollout_error
from tempo_agents.world_models.optimisation import Stage
from tempo_agents.world_models.recipe import Recipe

ROLLOUT_BATCH, ROLLOUT_BLOCKS = 256, 3
EPISODE_START_SHARE = 0.3
ENCODE_BATCH = 512


def joint_stage(model: CompactWorldModel, clips: Clips, recipe: Recipe) -> Stage:
    """The objective itself, on the encoder and the predictor."""
    device = model.action_mean.device
    objective = Objective(recipe).to(device)

    def losses(step: int, rng: np.random.Generator) -> tuple[dict[str, Tensor], Tensor]:
        model.encoder.noise = recipe.noise_at(step)
        rows, blocks = clips.sample(recipe.batch_size, model.context_length, rng, recipe.single_scene_batches)
        latents = model.encode(clips.frames[rows].to(device))
        return objective(latents, prediction_error(model, latents, blocks.to(device))), latents

    return Stage("joint", recipe.steps, model, losses)


def rollout_stage(model: CompactWorldModel, clips: Clips, recipe: Recipe) -> Stage:
    """The predictor alone, fed its own predictions. With no frames to encode, it sees far more clips."""
    device, context = model.action_mean.device, model.context_length
    with torch.no_grad():
        table = torch.cat([model.eval().encode(part.to(device)) for part in clips.frames.split(ENCODE_BATCH)])

    def losses(step: int, rng: np.random.Generator) -> tuple[dict[str, Tensor], Tensor]:
        rows, blocks = clips.sample(ROLLOUT_BATCH, context - 1 + ROLLOUT_BLOCKS, rng)
        # Some clips begin as the agent's episodes do, with the first frame held still.
        held = round(EPISODE_START_SHARE * ROLLOUT_BATCH)
        rows[:held, : context - 1], blocks[:held, : context - 1] = rows[:held, context - 1, None].clone(), 0
        latents, blocks = table[rows], blocks.to(device)
        if recipe.action_noise:
            planned = blocks[:, context - 1 :]
            planned += recipe.action_noise * model.action_std * torch.randn_like(planned)
        return {"total": rollout_error(model, latents, blocks)}, latents

    return Stage("rollout", recipe.rollout_steps, model.predictor, losses)
