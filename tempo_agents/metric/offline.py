"""The offline stage: a new distance, fitted to encoded episodes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from tqdm import tqdm

from tempo_agents.metric.buffer import LatentBuffer, Track, median_displacement
from tempo_agents.metric.components import components_for
from tempo_agents.metric.learner import MetricLearner
from tempo_agents.metric.protocol import distance
from tempo_agents.metric.registry import Choice, build_metric, learns_offline_only
from tempo_agents.metric.settings import MetricSettings
from tempo_agents.networks import seeded
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.errors import InputError


def fit_metric(
    choice: Choice,
    settings: MetricSettings,
    tracks: Sequence[Track],
    model: FrozenModel,
    *,
    kappa: int,
    max_gap: int,
    steps: int,
    seed: int,
    on_step: Callable[[int, float], None] | None = None,
) -> Any:
    """A module that is given as `choice` is trained in place."""
    if not (displacement := median_displacement(tracks, kappa)):
        raise InputError(
            f"The latent mostly does not move in {kappa} steps, which would give the temporal distance no "
            "weight. The world model has collapsed, or the episodes stand still."
        )
    with seeded(seed):
        width, device = tracks[0].latents.shape[-1], model.device
        if learns_offline_only(choice):
            metric = build_metric(choice, settings, width, kappa, max_gap, model.core).to(device)
            if isinstance(choice, str):
                metric.set_scale(torch.cat([track.latents for track in tracks]))
            metric.displacement.fill_(displacement)
            metric.fit(tracks, steps, seed)
            return metric.eval()
        metric = build_metric(choice, settings, width, kappa, max_gap, components_for(width))
        if isinstance(choice, str) and metric.components:
            metric.set_axes(torch.cat([track.latents for track in tracks]))
        metric.to(device).eval().displacement.fill_(displacement)
        sample = tracks[0].latents[None, :2].to(device)
        try:
            distance(metric, sample, sample.flip(1))
        except RuntimeError as error:
            raise InputError(f"The metric fails on latents of shape (..., {width}): {error}") from error
        learner = MetricLearner(metric, LatentBuffer(tracks), seed, settings)
        learner.on_step = on_step
        for _ in tqdm(range(steps), "fit", unit="step", disable=None, leave=False):
            learner.learn(1)
    return metric
