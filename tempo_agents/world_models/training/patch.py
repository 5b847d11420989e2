"""Training a patch-token predictor on a frozen encoder's latents, each of which is computed once."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tempo_agents.devices import pick_device
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.encoding import encoded, within
from tempo_agents.world_models.patch.model import PatchConfig, PatchWorldModel
from tempo_agents.world_models.protocol import FrozenModel
from tempo_agents.world_models.recipe import PatchRecipe
from tempo_agents.world_models.training.optimisation import Stage, optimise, write_trained
from tempo_datasets import Dataset, InputError, Source, open_dataset
from tempo_datasets.actions import ActionStats
from tempo_datasets.files import PathLike, require_free, resumable
from tempo_datasets.source import LATENTS

AHEAD = 3  # blocks that are predicted from each clip's context, each from the last prediction


def train_patch_model(
    dataset: Source,
    out: PathLike,
    recipe: PatchRecipe | None = None,
    *,
    device: str = "auto",
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> PatchWorldModel:
    """Train on the train split and write a model folder. The same call resumes a killed run."""
    out, recipe, on = Path(out), recipe or PatchRecipe(), pick_device(device)
    require_free(out, overwrite, MODEL_FOLDER)
    data = open_dataset(dataset)
    actions = ActionStats.of(data.actions(data.indices("train")))
    config = PatchConfig.of(
        recipe.encoder,
        action_dim=data.action_dim,
        image_size=recipe.model_image_size,
        grid=recipe.grid,
        context_length=recipe.context_length,
        width=recipe.predictor_width,
        depth=recipe.depth,
    )
    chosen = _episodes(data, config, recipe)
    record = {"data": data.describe(), "episodes": len(chosen), **asdict(recipe)}
    with (
        resumable(out, {**record, **asdict(config)}, LATENTS) as work,
        torch.random.fork_rng(devices=[on] if on.type == "cuda" else []),
    ):
        torch.manual_seed(recipe.seed)
        model = PatchWorldModel(config)
        model.set_scaler(actions.mean, actions.std)
        every = config.action_block // data.frame_stride
        latents = list(encoded(FrozenModel(model.to(on), on), data, chosen, every))
        blocks = [
            torch.from_numpy(one[: (len(rows) - 1) * every]).float().reshape(len(rows) - 1, -1)
            for one, rows in zip(data.column("action", chosen), latents, strict=True)
        ]
        optimise(model, _stage(model.train(), latents, blocks, recipe), recipe, work)
        write_trained(model, data, {**record, **(provenance or {})}, out, work, overwrite)
    return model.eval()


def _episodes(data: Dataset, config: PatchConfig, recipe: PatchRecipe) -> list[int]:
    train, steps = data.indices("train"), (config.context_length + AHEAD - 1) * config.action_block
    train = train[(data.lengths[train] - 1) * data.frame_stride >= steps]
    if config.action_block % data.frame_stride or not len(train):
        raise InputError(
            f"Training needs episodes of {steps} steps, at a stride that divides {config.action_block}."
        )
    frames = (data.lengths[train] - 1) * data.frame_stride // config.action_block + 1
    return train[within(frames, recipe.frames, np.random.default_rng(recipe.seed))].tolist()


def _stage(model: PatchWorldModel, latents: list[Tensor], blocks: list[Tensor], recipe: PatchRecipe) -> Stage:
    predictor, context, device = model.model.predictor, model.context_length, model.action_mean.device
    centre = torch.stack([one.mean(0) for one in latents]).mean(0)
    predictor.centre.copy_(centre.view_as(predictor.centre))
    predictor.spread.copy_(torch.stack([(one - centre).square().mean() for one in latents]).mean().sqrt())
    span = context + AHEAD
    starts = [(episode, row) for episode, one in enumerate(latents) for row in range(len(one) - span + 1)]

    def losses(step: int, rng: np.random.Generator) -> tuple[dict[str, Tensor], Tensor]:
        picks = [starts[pick] for pick in rng.integers(len(starts), size=recipe.batch_size)]
        clips = torch.stack([latents[episode][row : row + span] for episode, row in picks]).to(device)
        moves = torch.stack([blocks[episode][row : row + span - 1] for episode, row in picks]).to(device)
        seen = step % context + 1  # an episode begins with fewer frames than the context holds
        path = model.rollout(
            clips[:, context - seen : context],
            moves[:, context - seen : context - 1],
            moves[:, None, -AHEAD:],
        )
        error = nn.functional.mse_loss(path[:, 0], clips[:, context:]) / predictor.spread.square()
        return {"total": error}, clips / predictor.spread

    return Stage("predictor", recipe.steps, model, losses)
