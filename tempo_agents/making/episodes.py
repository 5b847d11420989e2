"""The episodes that F_phi is fitted or probed on, as latents: from a data set, or simulated on the spot."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tempo_agents.metric import Track
from tempo_agents.metric.learner import OFFLINE_WINDOWS
from tempo_agents.world_models.encoding import encode_each, encoded, within
from tempo_agents.world_models.protocol import FrozenModel, WorldModel, image_size_of
from tempo_agents.world_models.training.camera import recolour
from tempo_datasets import Dataset, Episode, InputError, Source
from tempo_datasets.formats.arrays import Listed, episodes_digest
from tempo_datasets.sensors import Sensors
from tempo_datasets.splits import draw_episode_seed
from tempo_datasets.views import Tiled
from tempo_datasets.windows import draw_starts
from tempo_envs.collection import record_episode
from tempo_envs.registry import resolve
from tempo_envs.simulator import Simulator
from tempo_envs.task_data import open_for

_SIMULATION_STREAM, _COLOUR_STREAM = 5, 15


@dataclass(frozen=True)
class Simulated:
    """A task's expert episodes, made as they are read."""

    task: str
    image_size: int
    frame_stride: int

    def simulator(self) -> Simulator:
        return resolve(self.task).task.make_simulator(
            image_size=self.image_size, frame_stride=self.frame_stride, render_quality="light"
        )

    def read(self, frames: int, seed: int, split: str = "train") -> Iterator[Episode]:
        rng = np.random.default_rng([_SIMULATION_STREAM, seed])
        with self.simulator() as simulator:
            while frames > 0:
                yield (episode := record_episode(simulator, draw_episode_seed(rng, split)))
                frames -= len(episode.frames)

    def describe(self) -> dict[str, Any]:
        """In the hash, the first episode stands for all."""
        name, sample = resolve(self.task).task.name, episodes_digest(self.read(1, 0))
        return {"task": name, "simulated": True, **self._actions, "sha256": sample}

    @property
    def action_dim(self) -> int:
        return len(self._actions["action_bounds"][0])

    @cached_property
    def _actions(self) -> dict[str, Any]:
        with self.simulator() as simulator:
            record = simulator.action_record()
        return record


class Encoded(NamedTuple):
    tracks: list[Track]
    actions: list[np.ndarray]  # each episode's, (steps, A)


def encode_some(
    model: FrozenModel,
    source: Dataset | Simulated,
    kappa: int,
    seed: int,
    frames: int | None,
    split: str = "train",
    recoloured: bool = False,
) -> Encoded:
    """The episodes that the offline windows fall in, whole, since the hinge needs far pairs.

    With `frames`, a random part of them that has about so many, one block apart.
    If `recoloured`, they are the same episodes, each under a light of its own.
    """

    def each(episodes: Iterable[Episode]) -> Iterator[tuple[Episode, Tensor]]:
        return encode_each(model, _recoloured(model, episodes, seed) if recoloured else episodes, frames)

    if isinstance(source, Simulated):
        assert frames is not None
        found = [
            (Track(latents, one.frame_stride), one.actions)
            for one, latents in each(source.read(frames, seed, split))
        ]
        return Encoded([track for track, _ in found], [actions for _, actions in found])
    rng, stride, indices = np.random.default_rng(seed), source.frame_stride, episodes_of(source, split)
    steps = (source.lengths[indices] - 1) * stride
    if not len(steps) or steps.max() < kappa:
        raise InputError(f"No episode lasts kappa={kappa} steps. Use longer episodes or a smaller kappa.")
    hit = np.unique(draw_starts(steps + 1, np.full(OFFLINE_WINDOWS, kappa), rng)[0])
    every = max(1, model.model.action_block // stride) if frames else 1
    chosen = indices[hit[within(steps[hit] // (stride * every) + 1, frames, rng)]].tolist()
    if recoloured:
        tracks = [Track(latents, stride * every) for _, latents in each(source.read(chosen, every))]
    else:
        tracks = [Track(latents, stride * every) for latents in encoded(model, source, chosen, every)]
    with source.reading() as read:
        return Encoded(tracks, [source.actions_before(read, one, source.lengths[one] - 1) for one in chosen])


def _recoloured(model: FrozenModel, episodes: Iterable[Episode], seed: int) -> Iterator[Episode]:
    rng = np.random.default_rng([_COLOUR_STREAM, seed])
    for episode in episodes:
        frames = torch.tensor(episode.frames)
        for pictures in model.model.pictures(frames) if hasattr(model.model, "pictures") else [frames]:
            recolour(pictures.numpy()[None], rng)
        yield replace(episode, frames=frames.numpy())


def episodes_of(source: Dataset, split: str) -> np.ndarray:
    """Of a list, none is held out."""
    return (
        np.arange(len(source) * (split == "train")) if isinstance(source, Listed) else source.indices(split)
    )


def opened_for(model: WorldModel, dataset: Source, task: str | None) -> Dataset:
    data = open_for(dataset, task, image_size_of(model) or 224, model.action_block)
    sensors = getattr(model, "sensors", None)
    return data.seen_by(sensors) if isinstance(data, Tiled) and isinstance(sensors, Sensors) else data
