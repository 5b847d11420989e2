"""Training a compact world model from frames and actions."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tempo_agents.devices import pick_device
from tempo_agents.networks import round_to_half
from tempo_agents.world_models import checkpoints
from tempo_agents.world_models.compact.encoders import ENCODERS
from tempo_agents.world_models.compact.model import CompactConfig, CompactWorldModel
from tempo_agents.world_models.protocol import weights_hash
from tempo_agents.world_models.recipe import ACTIONS, Recipe
from tempo_agents.world_models.training.clips import MAX_BYTES, Clips
from tempo_agents.world_models.training.coming_actions import coming_actions_stage
from tempo_agents.world_models.training.optimisation import (
    optimise,
    spread_of,
    warn_if_collapsed,
    write_trained,
)
from tempo_agents.world_models.training.stages import joint_stage, rollout_stage
from tempo_datasets import Dataset, InputError, Source, open_dataset
from tempo_datasets.actions import ActionStats
from tempo_datasets.dataset import ACTION, PIXELS
from tempo_datasets.files import PathLike, require_free, resumable
from tempo_datasets.sensors import Sensors
from tempo_datasets.source import LATENTS

SCENERY_FRAMES, KIND_EPISODES, CORE = 1000, 1000, 32


def train_world_model(
    dataset: Source,
    out: PathLike,
    recipe: Recipe | None = None,
    *,
    device: str = "auto",
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
    start: CompactWorldModel | None = None,
    twins: Dataset | None = None,
) -> CompactWorldModel:
    """Train on the train split and write a model folder. The same call resumes a killed run.

    With `start`, a copy of that model goes on learning, and keeps its sizes and its scale of actions.
    `twins` are the data's first episodes again, drawn as the agent will see them and not cheaply.
    """
    out, recipe, on = Path(out), recipe or Recipe(), pick_device(device)
    require_free(out, overwrite, checkpoints.MODEL_FOLDER)
    file = open_dataset(dataset)
    file.require(PIXELS, ACTION)
    train = file.indices("train")
    config, stated = start.config if start else config_for(file, recipe), _stated_actions(file)
    record = {"data": file.describe(), "episodes": len(train), **asdict(recipe)}
    record["loss_weights"] = recipe.loss_weights
    if start:
        record["start_sha256"] = weights_hash(start)
    if twins:
        record["twins"] = twins.describe()

    with (
        resumable(out, record, LATENTS) as work,
        torch.random.fork_rng(devices=[on] if on.type == "cuda" else []),
    ):
        fits = file.lengths[train].sum() * 3 * config.image_size**2 <= MAX_BYTES
        every = 1 if fits else max(1, config.action_block // file.frame_stride)
        clips = Clips.read(file, train, every, config)
        clips.starts(config.context_length)  # episodes that are too short fail here
        again = Clips.read(twins, twins.indices("train"), every, config) if twins else None
        if again and not np.array_equal(again.actions, clips.actions[: len(again.actions)]):
            raise InputError(f"The twins are not the first episodes of {file.name}. Record both anew.")
        torch.manual_seed(recipe.seed)
        model, actions = CompactWorldModel(config), ActionStats.of(clips.actions)
        if stated.discrete:  # which makes a standardised action the place of its choice
            actions = replace(stated, mean=stated.low, std=[1.0] * file.action_dim)
        model.sensors = Sensors(**file.record["sensors"]) if model.tiled else None
        model.set_scaler(actions.mean, actions.std)
        model = copy.deepcopy(start).cpu().train() if start else model
        if config.subtract_scenery:
            _set_scenery(model, clips.frames[:: max(1, len(clips.frames) // SCENERY_FRAMES)])
        model.to(on)
        stage = (
            coming_actions_stage(model, clips, recipe, bool(start), again)
            if config.core
            else joint_stage(model, clips, recipe)
        )
        optimise(stage.trained, stage, recipe, work)
        if recipe.rollout_steps:
            optimise(model, rollout_stage(model, clips, recipe), recipe, work)

        if config.core:
            round_to_half(model)
        sample, _ = clips.sample(256, config.context_length, np.random.default_rng(recipe.seed))
        with torch.no_grad():
            record["latent_spread"] = spread_of(
                model.eval().encode(clips.frames[sample].to(on))[..., : model.core]
            )
        warn_if_collapsed(record["latent_spread"], recipe.steps)
        write_trained(model, file, {**record, **(provenance or {})}, out, work, overwrite)
    return model


def config_for(file: Dataset, recipe: Recipe) -> CompactConfig:
    """The sizes of the model that a recipe gives for a data set."""
    sensors = Sensors(**file.record.get("sensors", {"cameras": {PIXELS: []}, "proprio": {}}))
    config = CompactConfig(
        action_dim=file.action_dim,
        image_size=recipe.model_image_size * sensors.across,
        predictor_width=recipe.predictor_width,
        subtract_scenery=recipe.subtract_scenery,
        encoder=recipe.encoder,
        keypoints=CompactConfig.keypoints * (2 if recipe.encoder == "deep" else 1),
        action_head=recipe.action_head,
        choices=_stated_actions(file).choices,
        cameras=len(sensors.cameras),
        proprio=sensors.values,
        action_block=recipe.action_block,
    )
    if recipe.objective != ACTIONS:
        return config
    seen = config.cameras * ENCODERS[config.encoder].values_a_keypoint * config.keypoints + config.proprio
    return replace(config, core=CORE, latent_dim=CORE + seen, context_length=2)


def _stated_actions(file: Dataset) -> ActionStats:
    actions = file.actions(file.indices("train")[:KIND_EPISODES])
    return ActionStats.of(actions, file.record.get("action_bounds"), "discrete" in file.record)


def _set_scenery(model: CompactWorldModel, frames: torch.Tensor) -> None:
    for camera, scenery in zip(model.cameras, model.pictures(frames.median(0).values), strict=True):
        camera.scenery.copy_(scenery)
