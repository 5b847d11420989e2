"""Training a compact world model from frames and actions."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from tempo_agents.devices import pick_device
from tempo_agents.progress import load_progress, save_progress
from tempo_agents.world_models import checkpoints
from tempo_agents.world_models.clips import Clips
from tempo_agents.world_models.compact import CompactConfig, CompactWorldModel
from tempo_agents.world_models.recipe import WARMUP_STEPS, Recipe
from tempo_agents.world_models.stages import Stage, joint_stage, rollout_stage
from tempo_datasets import EpisodeFile, InputError
from tempo_datasets.actions import ActionStats
from tempo_datasets.files import PathLike, atomic, require_free, resumable

logger = logging.getLogger(__name__)
CHECKPOINT_EVERY, LOG_EVERY = 250, 25
GRADIENT_CLIP = 1.0
COLLAPSED_SPREAD = 0.05  # both objectives pull each latent axis to a spread of 1


def train_world_model(
    dataset: PathLike,
    out: PathLike,
    recipe: Recipe | None = None,
    *,
    device: str = "auto",
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> CompactWorldModel:
    """Train on the file's train split and write a model folder. The same call resumes a killed run."""
    out, recipe, on = Path(out), recipe or Recipe(), pick_device(device)
    require_free(out, overwrite, checkpoints.MODEL_FOLDER)
    file = EpisodeFile(dataset)
    train = file.indices("train")
    config = CompactConfig(
        action_dim=next(file.read([0])).actions.shape[1],
        image_size=recipe.model_image_size,
        predictor_width=recipe.predictor_width,
    )
    record = {"data": file.describe(), "episodes": len(train), **asdict(recipe)}
    record["loss_weights"] = recipe.loss_weights

    with resumable(out, record) as work, torch.random.fork_rng(devices=[on] if on.type == "cuda" else []):
        clips = Clips(file.read(train), int(file.lengths[train].sum()), config)
        clips.starts(config.context_length)  # episodes that are too short fail here
        torch.manual_seed(recipe.seed)
        model, actions = CompactWorldModel(config), ActionStats.of(clips.actions)
        model.action_mean.copy_(torch.tensor(actions.mean * config.action_block))
        model.action_std.copy_(torch.tensor(actions.std * config.action_block))
        _optimise(model, joint_stage(model.to(on), clips, recipe), recipe, work)
        if recipe.rollout_steps:
            _optimise(model, rollout_stage(model, clips, recipe), recipe, work)

        rows, _ = clips.sample(256, config.context_length, np.random.default_rng(recipe.seed))
        with torch.no_grad():
            record["latent_spread"] = _spread(model.eval().encode(clips.frames[rows].to(on)))
        _warn_if_collapsed(record["latent_spread"], recipe.steps)
        model_record, tensors = checkpoints.pack_world_model(model)
        history = {"task": file.record.get("task"), "train": {**record, **(provenance or {})}}
        with atomic(out, overwrite=overwrite, folder=checkpoints.MODEL_FOLDER, work=work) as draft:
            checkpoints.write_folder(draft, {"world_model": model_record, "provenance": history}, tensors)
            shutil.copytree(work / "tensorboard", draft / "tensorboard")
    return model


def _optimise(model: CompactWorldModel, stage: Stage, recipe: Recipe, work: Path) -> None:
    checkpoint = work / f"{stage.name}.pt"
    optimiser = torch.optim.AdamW(stage.trained.parameters(), weight_decay=recipe.weight_decay)
    first, warned = 0, False
    if progress := load_progress(checkpoint):
        first = progress["step"]
        model.load_state_dict(progress["model"])
        optimiser.load_state_dict(progress["optimiser"])
        logger.info("Resuming from step %d of the %s stage.", first, stage.name)

    steps = tqdm(range(first, stage.steps), stage.name, stage.steps, initial=first, unit="step", disable=None)
    with SummaryWriter(work / "tensorboard" / stage.name, purge_step=first) as board:
        for step in steps:
            # A stream for each step makes a resumed run equal to an unbroken one.
            rng = np.random.default_rng([recipe.seed, step])
            torch.manual_seed(int(rng.integers(2**63)))
            terms, latents = stage.losses(step, rng)
            if not terms["total"].isfinite():
                raise InputError(f"The loss stopped being finite at step {step}. Lower the learning rate.")
            optimiser.zero_grad()
            terms["total"].backward()
            torch.nn.utils.clip_grad_norm_(stage.trained.parameters(), GRADIENT_CLIP)
            optimiser.param_groups[0]["lr"] = recipe.rate_at(step, stage.steps)
            optimiser.step()

            if step % LOG_EVERY == 0:
                spread = _spread(latents)
                board.add_scalar("latent/spread", spread, step)
                for name, value in terms.items():
                    board.add_scalar(f"loss/{name}", value.item(), step)
                steps.set_postfix(loss=terms["total"].item(), refresh=False)
                warned = warned or (step >= WARMUP_STEPS and _warn_if_collapsed(spread, step))
            if (step + 1) % CHECKPOINT_EVERY == 0 or step + 1 == stage.steps:
                board.flush()
                state = {"step": step + 1, "model": model.state_dict(), "optimiser": optimiser.state_dict()}
                save_progress(checkpoint, state)


def _spread(latents: torch.Tensor) -> float:
    return latents.detach().flatten(0, -2).std(0).mean().item()


def _warn_if_collapsed(spread: float, step: int) -> bool:
    if spread < COLLAPSED_SPREAD:
        logger.warning(
            "The latent has collapsed at step %d: its spread is %.2g, and should be near 1. "
            "Check that the frames differ, or lower the learning rate.",
            step,
            spread,
        )
    return spread < COLLAPSED_SPREAD
