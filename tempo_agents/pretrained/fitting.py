"""The offline stage: encode the training episodes once, then fit F_phi to them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from gymnasium.spaces import Box
from tqdm import tqdm

from tempo_agents.metric import LatentBuffer, MetricLearner, TemporalMetric
from tempo_agents.metric.buffer import median_displacement
from tempo_agents.metric.learner import OFFLINE_STEPS
from tempo_agents.metric.temporal import COMPONENTS, WIDEST_LATENT
from tempo_agents.planning.guides import build_guide
from tempo_agents.pretrained.episodes import Simulated, encode_some
from tempo_agents.pretrained.parts import Parts
from tempo_agents.world_models.large import LargeModel
from tempo_agents.world_models.protocol import FrozenModel
from tempo_agents.world_models.scaled import ScaledModel
from tempo_datasets import Dataset, InputError
from tempo_datasets.actions import ActionStats
from tempo_datasets.errors import require_whole
from tempo_datasets.formats.arrays import Listed

FULL_SIZE_FRAMES = 10_000  # what a laptop puts through the ViT in minutes


def fit_offline(
    model: FrozenModel,
    episodes: Dataset | Simulated,
    *,
    action_space: Box | None = None,
    kappa: int = 25,
    max_gap: int = 75,
    steps: int = OFFLINE_STEPS,
    frames: int | None = None,
    seed: int = 0,
    on_step: Callable[[int, float], None] | None = None,
) -> Parts:
    """`frames` is about the most to encode: by default all, and `FULL_SIZE_FRAMES` for a full-size model."""
    require_whole(0, steps=steps)
    require_whole(1, kappa=kappa, max_gap=max_gap, frames=1 if frames is None else frames)
    if max_gap < kappa:
        raise InputError(f"max_gap={max_gap} must be at least kappa={kappa}.")
    full = model.model if isinstance(model.model, LargeModel) else None
    frames = frames or (FULL_SIZE_FRAMES if full else None)
    if frames and (kappa % model.model.action_block):
        raise InputError(
            f"kappa must be a multiple of the model's block of {model.model.action_block} steps."
        )
    axes = getattr(model.model, "action_dim", None)
    if axes != 0 and isinstance(episodes, Dataset):
        episodes.require("action")
    if isinstance(model.model, ScaledModel) and axes not in (0, episodes.action_dim):
        raise InputError(
            f"The model takes actions of {axes} axes, and the episodes have {episodes.action_dim}. "
            "Give the task, the data and the scaler of its training."
        )
    data, (tracks, actions) = episodes.describe(), encode_some(model, episodes, kappa, seed, frames)
    bounds = data.get("action_bounds") if action_space is None else [action_space.low, action_space.high]
    action_stats = ActionStats.of(np.concatenate(actions), bounds)
    if full and axes:  # the search is in the scale that the model was trained in
        if full.action_std.isnan().any():
            full.set_scaler(action_stats.mean, action_stats.std)
        mean, std = (one[: full.action_dim].tolist() for one in (full.action_mean, full.action_std))
        action_stats = replace(action_stats, mean=mean, std=std)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        width = tracks[0].latents.shape[-1]
        metric = TemporalMetric(width, kappa, max_gap, COMPONENTS if width > WIDEST_LATENT else None)
        if metric.components:
            metric.set_axes(torch.cat([track.latents for track in tracks]))
        metric.to(model.device)
    metric.displacement.fill_(median_displacement(tracks, kappa))
    if not metric.displacement:
        raise InputError(
            f"The latent mostly does not move in {kappa} steps, which would give the temporal distance no "
            "weight. The world model has collapsed, or the episodes stand still."
        )
    learner = MetricLearner(metric, LatentBuffer(tracks), seed)
    learner.on_step = on_step
    for _ in tqdm(range(steps), "fit", unit="step", disable=None, leave=False):
        learner.learn(1)
    fit = {"data": data, "episodes": len(tracks), "offline_steps": steps, "online_rounds": 0, "seed": seed}
    fit |= {"frames": frames, "held_out": not isinstance(episodes, Listed)}
    guide = build_guide(tracks, model.model.action_block, metric.displacement.item(), seed)
    return Parts(model.model, metric, action_stats, tracks, {"task": data.get("task"), "fit": fit}, guide)
