"""The offline stage: encode the training episodes once, then fit F_phi to them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from tqdm import tqdm

from tempo_agents.metric import LatentBuffer, MetricLearner, TemporalMetric, Track
from tempo_agents.metric.buffer import median_displacement
from tempo_agents.metric.learner import OFFLINE_STEPS, OFFLINE_WINDOWS
from tempo_agents.pretrained.parts import Parts
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import Episode, EpisodeFile, InputError
from tempo_datasets.actions import ActionStats
from tempo_datasets.errors import require_whole
from tempo_datasets.files import PathLike
from tempo_datasets.windows import draw_starts

Episodes = PathLike | EpisodeFile | Sequence[Episode]
ENCODE_BATCH = 128


def fit_offline(
    model: FrozenModel,
    episodes: Episodes,
    *,
    action_space: Box | None = None,
    kappa: int = 25,
    max_gap: int = 75,
    steps: int = OFFLINE_STEPS,
    seed: int = 0,
    on_step: Callable[[int, float], None] | None = None,
) -> Parts:
    require_whole(0, steps=steps)
    require_whole(1, kappa=kappa, max_gap=max_gap)
    if max_gap < kappa:
        raise InputError(f"max_gap={max_gap} must be at least kappa={kappa}.")
    chosen, count, data = _draw_episodes(episodes, kappa, np.random.default_rng(seed))
    tracks, actions = [], []
    for episode in tqdm(chosen, "encode", total=count, unit="episode", disable=None, leave=False):
        batches = np.split(episode.frames, range(ENCODE_BATCH, len(episode.frames), ENCODE_BATCH))
        tracks.append(
            Track(torch.cat([model.encode(batch).cpu() for batch in batches]), episode.frame_stride)
        )
        actions.append(episode.actions)
    bounds = data.get("action_bounds") if action_space is None else [action_space.low, action_space.high]
    action_stats = ActionStats.of(np.concatenate(actions), bounds)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        metric = TemporalMetric(tracks[0].latents.shape[-1], kappa, max_gap).to(model.device)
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
    fit = {"data": data, "episodes": count, "offline_steps": steps, "online_rounds": 0, "seed": seed}
    return Parts(model.model, metric, action_stats, tracks, {"task": data.get("task"), "fit": fit})


def _draw_episodes(
    episodes: Episodes, kappa: int, rng: np.random.Generator
) -> tuple[Iterable[Episode], int, dict[str, Any]]:
    """The episodes that the offline windows fall in, their number, and the data's record.

    They are kept whole, since the hinge needs pairs farther apart than a window is long.
    """

    def hit_by_windows(lengths: np.ndarray) -> np.ndarray:
        if not len(lengths) or lengths.max() <= kappa:
            raise InputError(f"No episode lasts kappa={kappa} steps. Use longer episodes or a smaller kappa.")
        hit, _ = draw_starts(lengths, np.full(OFFLINE_WINDOWS, kappa), rng)
        return np.unique(hit)

    if isinstance(episodes, Sequence) and not isinstance(episodes, str):
        if not all(isinstance(episode, Episode) for episode in episodes):
            raise InputError("Each episode must be a tempo_datasets.Episode(frames, actions).")
        picks = hit_by_windows(np.array([len(episode.actions) + 1 for episode in episodes]))
        return [episodes[pick] for pick in picks], len(picks), {}
    file = episodes if isinstance(episodes, EpisodeFile) else EpisodeFile(episodes)
    train = file.indices("train")
    picks = train[hit_by_windows((file.lengths[train] - 1) * file.frame_stride + 1)]
    return file.read(picks), len(picks), file.describe()
