"""From a world model and episodes to an agent's parts: encode the episodes once, then fit each part."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from tempo_agents.metric import MetricSettings
from tempo_agents.metric.learner import OFFLINE_STEPS
from tempo_agents.metric.offline import fit_metric
from tempo_agents.metric.registry import PAPERS, Choice, require_metric
from tempo_agents.pretrained.episodes import Simulated, encode_some
from tempo_agents.pretrained.parts import Parts
from tempo_agents.prior.hindsight import Hindsight
from tempo_agents.prior.training import fit_prior
from tempo_agents.subgoals.guides import build_guide
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import Dataset, InputError
from tempo_datasets.actions import ActionStats, look_absolute
from tempo_datasets.errors import require_whole
from tempo_datasets.formats.arrays import Listed
from tempo_envs.simulator import bounds_of

logger = logging.getLogger(__name__)
OTHER_UNITS = 8  # the ratio of two spreads of actions past which they are unlikely to share units
FULL_SIZE_FRAMES = 10_000  # what a laptop puts through the ViT in minutes
PRIOR_STEPS_A_STEP = 2  # of the distance's offline steps


def fit_offline(
    model: FrozenModel,
    episodes: Dataset | Simulated,
    *,
    action_space: Box | Discrete | None = None,
    kappa: int = 25,
    max_gap: int = 75,
    steps: int = OFFLINE_STEPS,
    frames: int | None = None,
    seed: int = 0,
    on_step: Callable[[int, float], None] | None = None,
    metric: Choice = PAPERS,
    metric_settings: MetricSettings | None = None,
    prior_steps: int | None = None,
) -> Parts:
    """`frames` is about the most to encode: by default all, and `FULL_SIZE_FRAMES` for a large model."""
    require_metric(metric)
    require_whole(0, steps=steps, prior_steps=prior_steps or 0)
    require_whole(1, kappa=kappa, max_gap=max_gap, frames=1 if frames is None else frames)
    if max_gap < kappa:
        raise InputError(f"max_gap={max_gap} must be at least kappa={kappa}.")
    frames = frames or (FULL_SIZE_FRAMES if model.is_large else None)
    if frames and (kappa % model.model.action_block):
        raise InputError(
            f"kappa must be a multiple of the model's block of {model.model.action_block} steps."
        )
    axes = model.action_dim
    if model.can_plan and isinstance(episodes, Dataset):
        episodes.require("action")
    if hasattr(model.model, "standardise") and axes not in (None, 0, episodes.action_dim):
        raise InputError(
            f"The model takes actions of {axes} axes, and the episodes have {episodes.action_dim}. "
            "Give the task, the data and the scaler of its training."
        )
    data, (tracks, actions) = episodes.describe(), encode_some(model, episodes, kappa, seed, frames)
    bounds, discrete = data.get("action_bounds"), data.get("discrete", False)
    if action_space is not None:
        bounds, discrete = bounds_of(action_space), isinstance(action_space, Discrete)
    action_stats = ActionStats.of(np.concatenate(actions), bounds, discrete)
    if axes and hasattr(model.model, "action_std") and not action_stats.discrete:
        _warn_of_other_units(model.model.action_std[:axes].tolist(), action_stats)
    if axes and hasattr(model.model, "search_scale"):
        action_stats = model.model.search_scale(action_stats)

    metric_settings, block = metric_settings or MetricSettings(), model.model.action_block
    fitted = fit_metric(
        metric,
        metric_settings,
        tracks,
        model.device,
        kappa=kappa,
        max_gap=max_gap,
        steps=steps,
        seed=seed,
        on_step=on_step,
    )
    fit = {"data": data, "episodes": len(tracks), "offline_steps": steps, "online_rounds": 0, "seed": seed}
    fit |= {"frames": frames, "held_out": not isinstance(episodes, Listed)}
    history: dict[str, Any] = {"task": data.get("task"), "fit": fit}
    prior = None
    if bounds is None and not (action_stats.discrete or "targets_of" in data) and look_absolute(actions):
        history["absolute_actions"] = True
    if prior_steps is not None and model.can_plan:
        standardised = [(one - action_stats.mean) / action_stats.std for one in actions]
        prior = fit_prior(Hindsight.recorded(tracks, standardised, block), prior_steps, seed, model.device)
        history["prior"] = {"data": data, "episodes": len(tracks), "steps": prior_steps, "seed": seed}
    guide = build_guide(tracks, block, fitted.displacement.item(), seed)
    return Parts(model.model, fitted, action_stats, tracks, history, guide, None, prior, metric_settings)


def _warn_of_other_units(trained_spread: list[float], recorded: ActionStats) -> None:
    ratio = np.median(np.divide(recorded.std, trained_spread))
    if ratio > OTHER_UNITS or ratio < 1 / OTHER_UNITS:
        logger.warning(
            "These episodes' actions spread %.2g times as widely as those that the model was trained on. "
            "Check that both are in the same units.",
            ratio,
        )
