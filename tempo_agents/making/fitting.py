"""The one offline fit, from a world model and episodes to an agent's parts, its radii and its verdict."""

import copy
import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from tempo_agents.making.episodes import Encoded, Simulated, encode_some, episodes_of
from tempo_agents.making.judging import judged, sensing_of, with_decoder
from tempo_agents.making.schedule import Schedule
from tempo_agents.metric import MetricSettings
from tempo_agents.metric.offline import fit_metric
from tempo_agents.metric.registry import PAPERS, Choice, require_metric
from tempo_agents.metric.retracing import with_retraced
from tempo_agents.parts import Parts, Sensing
from tempo_agents.prior.flow import FlowPrior
from tempo_agents.prior.flow_examples import Landing, Progress
from tempo_agents.prior.hindsight import Hindsight
from tempo_agents.prior.training import Prior, fit_prior
from tempo_agents.progress import load_progress, save_progress
from tempo_agents.subgoals.guides import build_guide
from tempo_agents.subgoals.proposed import Proposer
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import Dataset, InputError
from tempo_datasets.actions import ActionStats
from tempo_datasets.formats.arrays import Listed
from tempo_datasets.joined import marks_of, widest
from tempo_envs.registry import BUILT_IN
from tempo_envs.simulator import bounds_of

logger = logging.getLogger(__name__)

OTHER_UNITS = 8  # the ratio of two spreads of actions past which they are unlikely to share units
FULL_SIZE_FRAMES = 10_000  # what a laptop puts through the ViT in minutes
MOST_MARKS = 2000  # held-out episodes that an agent knows again in any order


def fit_parts(
    model: FrozenModel,
    episodes: Dataset | Simulated,
    schedule: Schedule,
    seed: int = 0,
    metric: Choice = PAPERS,
    metric_settings: MetricSettings | None = None,
    action_space: Box | Discrete | None = None,
    *,
    history: Mapping[str, Any] | None = None,
    other_data: Mapping[str, Dataset] | None = None,
    start: Parts | None = None,
    hold: str | None = None,
    work: Path | None = None,
    on_step: Callable[[int, float], None] | None = None,
) -> Parts:
    """Encode the episodes once, and fit each part.

    Args:
        history: The world model's own record, which the agent's goes on from.
        other_data: Episodes in place of those, for the `guide`, the `prior` or the `decoder`.
        start: An earlier agent's parts, whose networks go on learning in copies.
        hold: The user's word on how the robot holds still. With `zero`, the prior learns to land.
        work: A folder in which a killed fit finds the parts that it had finished.
    """
    require_metric(metric)
    schedule, block = _for_model(schedule, model, episodes), model.model.action_block
    sources = dict.fromkeys(("fit", "guide", "prior", "decoder"), episodes) | dict(other_data or {})
    encoded = cache(lambda source: encode_some(model, source, schedule.kappa, seed, schedule.frames))

    def about(part: str, **further: Any) -> dict[str, Any]:
        found = {"data": sources[part].describe(), "episodes": len(encoded(sources[part]).tracks)}
        return {**found, **further, "seed": seed}

    tracks, data = encoded(episodes).tracks, episodes.describe()
    actions, sizes = (
        _action_stats(model, encoded(episodes), data, action_space),
        metric_settings or MetricSettings(),
    )
    fitted = fit_metric(
        copy.deepcopy(start.metric) if start else metric,
        sizes,
        with_retraced(tracks, model.core or None, block, seed) if schedule.retrace else tracks,
        model,
        kappa=schedule.kappa,
        max_gap=schedule.max_gap,
        steps=schedule.offline_steps,
        seed=seed,
        on_step=on_step,
    )
    record = {name: one for name, one in (history or {}).items() if name in ("task", "train")}
    record["task"] = record.get("task") or data.get("task")
    record["fit"] = {**asdict(schedule), **about("fit"), "held_out": not isinstance(episodes, Listed)}
    sensors = sensing_of(episodes, record.get("train", {}).get("data", {}))
    # Our own tasks' actions are all velocities, forces or offsets. Of anyone else's, nothing is guessed.
    tasks = _tasks_of(record)
    known = "zero" if sensors.position or tasks <= BUILT_IN.keys() else None
    if start and _tasks_of(start.provenance) == tasks:
        actions, sensors = _as_wide_as(start, actions, sensors)
        known = start.hold or known
    hold = hold or known
    parts = Parts(
        model.model, fitted, actions, tracks, record, metric_settings=sizes, sensors=sensors, hold=hold
    )
    if isinstance(episodes, Dataset) and episodes.action_dim:
        marks = marks_of(episodes, episodes_of(episodes, "eval")[:MOST_MARKS])
        parts = replace(parts, held_out=tuple(sorted({*marks, *(start.held_out if start else ())})))

    if not model.core:  # its keypoints would fill the file, and it has subgoals of its own
        guide = build_guide(encoded(sources["guide"]).tracks, block, fitted.displacement.item(), seed)
        parts, record["guide"] = replace(parts, guide=guide), about("guide")
    if schedule.prior_steps or schedule.subgoal_steps:
        shown, moves = encoded(sources["prior"])
        moves = [(one - actions.mean) / actions.std for one in moves]
        recorded = Hindsight.recorded(shown, moves, block)
        if schedule.recolour:
            again, _ = encode_some(
                model, sources["prior"], schedule.kappa, seed, schedule.frames, recoloured=True
            )
            recorded = replace(recorded, recoloured=Hindsight.recorded(again, moves, block).latents)
        core, on = model.core or fitted.latent_dim, model.device
    earlier: Any = start or parts
    if steps := schedule.prior_steps:
        if isinstance(earlier.prior, FlowPrior) or (
            not earlier.prior and (model.core or schedule.subgoal_steps)
        ):
            landing = Landing.of(schedule.landing_share, actions, block) if parts.can_take_back else None
            ends = Progress(torch.stack([one.latents[-1] for one in shown])) if schedule.one_goal else None
            fit = partial(FlowPrior.fit, recorded, core, steps, seed, on, earlier.prior, ends)
            fit = partial(fit, sharp=schedule.sharp_prior, landing=landing, noise=schedule.prior_noise)
            prior = _once(work, FlowPrior, partial(fit, muon=schedule.muon))
        else:
            prior = _once(work, Prior, partial(fit_prior, recorded, steps, seed, on, earlier.prior))
        parts, record["prior"] = replace(parts, prior=prior), about("prior", steps=steps)
    if steps := schedule.subgoal_steps:
        propose = partial(Proposer.fit, recorded, core, steps, seed, on, earlier.proposer, schedule.muon)
        proposer = _once(work, Proposer, partial(propose, retrace=schedule.retrace))
        parts, record["subgoals"] = replace(parts, proposer=proposer), about("prior", steps=steps)
    if schedule.decoder_steps:
        parts = with_decoder(parts, model, sources["decoder"], schedule.decoder_steps, seed)
    return judged(parts, model, episodes)


def _tasks_of(record: Mapping[str, Any]) -> set[str | None]:
    data = record.get("fit", {}).get("data", {})
    return {one.get("task") or record.get("task") for one in data.get("parts", [data])}


def _as_wide_as(start: Parts, actions: ActionStats, sensors: Sensing) -> tuple[ActionStats, Sensing]:
    """New episodes of the same robot may cover a corner of what it knows."""
    low, high = widest([(one.low, one.high) for one in (start.actions, actions)])
    now, before = sensors.position, start.sensors.position
    if now and now.span and before and before.span:
        sensors = replace(sensors, position=replace(now, span=widest([now.span, before.span])))
    return replace(start.actions, low=low, high=high), sensors


def _for_model(schedule: Schedule, model: FrozenModel, episodes: Dataset | Simulated) -> Schedule:
    """Spelt out, and less what cannot be fitted. What can be told to be wrong is refused before any work."""
    block, axes = model.model.action_block, model.action_dim
    frames = schedule.frames or (FULL_SIZE_FRAMES if model.is_large else None)
    if frames and schedule.kappa % block:
        raise InputError(f"kappa must be a multiple of the model's block of {block} steps.")
    if model.can_plan and isinstance(episodes, Dataset):
        episodes.require("action")
    if hasattr(model.model, "standardise") and axes not in (None, 0, episodes.action_dim):
        raise InputError(
            f"The model takes actions of {axes} axes, and the episodes have {episodes.action_dim}. "
            "Give the task, the data and the scaler of its training."
        )
    if schedule.prior_steps is None and block % episodes.frame_stride:
        logger.warning("No action prior is fitted: it needs a frame at the end of every action block.")
        schedule = replace(schedule, prior_steps=0)
    if not model.can_plan:
        schedule = replace(schedule, prior_steps=0, subgoal_steps=0, online_rounds=0)
    return replace(schedule, frames=frames).spelt_out()


def _action_stats(
    model: FrozenModel, encoded: Encoded, data: Mapping[str, Any], space: Box | Discrete | None
) -> ActionStats:
    bounds, discrete = data.get("action_bounds"), data.get("discrete", False)
    if space is not None:
        bounds, discrete = bounds_of(space), isinstance(space, Discrete)
    stats, axes = ActionStats.of(np.concatenate(encoded.actions), bounds, discrete), model.action_dim
    if axes and hasattr(model.model, "action_std") and not stats.discrete:
        _warn_of_other_units(model.model.action_std[:axes].tolist(), stats)
    return model.model.search_scale(stats) if axes and hasattr(model.model, "search_scale") else stats


def _once(work: Path | None, kind: Any, fit: Callable[[], Any]) -> Any:
    if work is None:
        return fit()
    if not load_progress(path := work / f"{kind.__name__}.pt"):
        save_progress(path, {"tensors": fit().tensors()})
    return kind.from_tensors((load_progress(path) or {})["tensors"])


def _warn_of_other_units(trained_spread: list[float], recorded: ActionStats) -> None:
    ratio = np.median(np.divide(recorded.std, trained_spread))
    if ratio > OTHER_UNITS or ratio < 1 / OTHER_UNITS:
        logger.warning(
            "These episodes' actions spread %.2g times as widely as those that the model was trained on. "
            "Check that both are in the same units.",
            ratio,
        )
