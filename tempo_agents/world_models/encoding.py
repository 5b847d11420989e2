"""Episodes as latents. Frames are streamed, and for our own models encoded once and then cached."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from tempo_agents.world_models.protocol import FrozenModel
from tempo_agents.world_models.registry import cache_key
from tempo_datasets import Dataset, Episode
from tempo_datasets.cache import ArrayCache
from tempo_datasets.source import LATENTS

logger = logging.getLogger(__name__)
ENCODE_BATCH = 128


def encoded(model: FrozenModel, dataset: Dataset, indices: Sequence[int], every: int = 1) -> Iterator[Tensor]:
    """Each episode's latents, of every so many-th frame."""
    key = cache_key(model.model)
    inputs = [key, model.device.type, dataset.sha256, dataset.record.get("drawn"), every]
    kept = ArrayCache("latents", inputs, LATENTS) if key else None
    missing = [index for index in indices if kept is None or index not in kept]
    frames = int((-(-dataset.lengths[missing] // every)).sum())
    fresh = zip(missing, encode_each(model, dataset.read(missing, every), frames), strict=True)
    if kept is None:
        return (latents for _, (_, latents) in fresh)
    for index, (_, latents) in fresh:
        kept.put(index, latents.numpy())
    return (torch.from_numpy(kept[index]) for index in indices)


def encode_each(
    model: FrozenModel, episodes: Iterable[Episode], frames: int | None
) -> Iterator[tuple[Episode, Tensor]]:
    """Given how many `frames` there are in all, it says first how long a large model will take."""
    began = time.perf_counter()
    with tqdm(desc="encode", total=frames, unit="frame", disable=None, leave=False) as bar:
        for number, episode in enumerate(episodes):
            batches = np.split(episode.frames, range(ENCODE_BATCH, len(episode.frames), ENCODE_BATCH))
            latents = torch.cat([model.encode(batch).cpu() for batch in batches])
            if model.is_large and frames and not number:
                minutes = math.ceil((time.perf_counter() - began) * frames / len(latents) / 60)
                logger.warning("Encoding %d frames will take about %d min.", frames, minutes)
            bar.update(len(latents))
            yield episode, latents


def within(counts: np.ndarray, most: int | None, rng: np.random.Generator) -> np.ndarray:
    """The places, in order, of random episodes with about `most` frames in all, and of two at least."""
    order = rng.permutation(len(counts))
    taken = np.count_nonzero(counts[order].cumsum() - counts[order] < (most or math.inf))
    return np.sort(order[: max(taken, 2)])
