"""Choosing the episodes of the offline stage: from a file, from a list, or simulated on the spot."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tempo_agents.metric.learner import OFFLINE_WINDOWS
from tempo_datasets import Episode, EpisodeFile, InputError
from tempo_datasets.files import PathLike
from tempo_datasets.splits import draw_episode_seed
from tempo_datasets.windows import draw_starts
from tempo_envs.collection import record_episode
from tempo_envs.registry import resolve
from tempo_envs.simulator import Simulator

_SIMULATION_STREAM = 5


@dataclass(frozen=True)
class Simulated:
    """A task's expert episodes, of the train split, made as they are read."""

    task: str
    image_size: int
    frame_stride: int

    def simulator(self) -> Simulator:
        return resolve(self.task).task.make_simulator(
            image_size=self.image_size, frame_stride=self.frame_stride, render_quality="light"
        )

    def read(self, frames: int, seed: int) -> Iterator[Episode]:
        rng = np.random.default_rng([_SIMULATION_STREAM, seed])
        with self.simulator() as simulator:
            while frames > 0:
                yield (episode := record_episode(simulator, draw_episode_seed(rng, "train")))
                frames -= len(episode.frames)


Episodes = PathLike | EpisodeFile | Sequence[Episode]


class Drawn(NamedTuple):
    episodes: Iterable[Episode]
    frames: int


def describe(episodes: Episodes | Simulated) -> dict[str, Any]:
    """What the episodes are, with a hash of their contents. Of simulated ones, the first stands for all."""
    source = _opened(episodes)
    if isinstance(source, EpisodeFile):
        return source.describe()
    if not isinstance(source, Simulated):
        return {"sha256": _digest(source)}
    with source.simulator() as simulator:
        bounds = [simulator.action_space.low.tolist(), simulator.action_space.high.tolist()]
    name, sample = resolve(source.task).task.name, _digest(source.read(1, 0))
    return {"task": name, "simulated": True, "action_bounds": bounds, "sha256": sample}


def draw(
    episodes: Episodes | Simulated, kappa: int, seed: int, most_frames: int | None, stride: int
) -> Drawn:
    """The episodes that the offline windows fall in, whole, since the hinge needs far pairs.

    With `most_frames`, a random part of them, with only a frame every `stride` steps.
    """
    source, rng = _opened(episodes), np.random.default_rng(seed)
    if isinstance(source, Simulated):
        assert most_frames is not None
        return Drawn(source.read(most_frames, seed), most_frames)
    if isinstance(source, EpisodeFile):
        indices = source.indices("train")
        rows, strides = source.lengths[indices], np.full(len(indices), source.frame_stride)
    else:
        indices = np.arange(len(source))
        rows, strides = np.array([(len(one.frames), one.frame_stride) for one in source]).reshape(-1, 2).T
    lengths = (rows - 1) * strides + 1
    if not len(lengths) or lengths.max() <= kappa:
        raise InputError(f"No episode lasts kappa={kappa} steps. Use longer episodes or a smaller kappa.")
    hit = np.unique(draw_starts(lengths, np.full(OFFLINE_WINDOWS, kappa), rng)[0])
    skips = np.maximum(1, stride // strides) if most_frames else np.ones_like(strides)
    frames = (rows - 1) // skips + 1
    if most_frames:
        hit = rng.permutation(hit)
        hit = np.sort(hit[frames[hit].cumsum() - frames[hit] < most_frames])
    chosen = source.read(indices[hit]) if isinstance(source, EpisodeFile) else (source[one] for one in hit)
    return Drawn(map(_thinned, chosen, skips[hit].tolist()), int(frames[hit].sum()))


def _opened(episodes: Episodes | Simulated) -> EpisodeFile | Sequence[Episode] | Simulated:
    if isinstance(episodes, Sequence) and not isinstance(episodes, str):
        if not all(isinstance(episode, Episode) for episode in episodes):
            raise InputError("Each episode must be a tempo_datasets.Episode(frames, actions).")
        return episodes
    return episodes if isinstance(episodes, EpisodeFile | Simulated) else EpisodeFile(episodes)


def _thinned(episode: Episode, skip: int) -> Episode:
    frames, stride = episode.frames[::skip], episode.frame_stride * skip
    return Episode(frames, episode.actions[: (len(frames) - 1) * stride], stride)


def _digest(episodes: Iterable[Episode]) -> str:
    digest = hashlib.sha256()
    for episode in episodes:
        digest.update(f"{episode.frames.shape}{episode.actions.shape}".encode())
        digest.update(episode.frames.tobytes() + episode.actions.tobytes())
    return digest.hexdigest()
