"""Encoding a data set into the cache, and fitting on it, at the usual size and at ten times that."""

import os
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import torch

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.benchmarks.measures import Row
from tempo_agents.making.episodes import Simulated
from tempo_agents.world_models.encoding import encoded
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import open_dataset, write_episodes
from tempo_envs.collection import Collection
from tempo_envs.workers import spawn_pool

EPISODES, SAMPLE_FRAMES = (Collection.episodes, 10 * Collection.episodes), 2000


def time_scaling(threads: int) -> Iterator[Row]:
    """A few real TwoRoom episodes are repeated. Each size has a process of its own, for its peak memory."""
    sample = list(Simulated("tworoom", Collection.image_size, Collection.frame_stride).read(SAMPLE_FRAMES, 0))
    for episodes in EPISODES:
        with tempfile.TemporaryDirectory() as folder, spawn_pool(1) as process:
            write_episodes(path := Path(folder, "data.h5"), islice(cycle(sample), episodes))
            yield process.submit(_measure, path, threads).result()


def _measure(path: Path, threads: int) -> Row:
    os.environ["TEMPO_HOME"] = str(path.parent)
    torch.set_num_threads(threads)
    agent, dataset = TempoAgent.from_pretrained("lewm/tworoom", device="cpu"), open_dataset(path)
    row: Row = {"episodes": len(dataset), "frames": int(dataset.lengths.sum())}
    for name in ("encode", "again, cached"):
        began = time.perf_counter()
        for _ in encoded(FrozenModel(agent.world_model, agent.device), dataset, range(len(dataset))):
            pass
        row[f"{name}: s"] = time.perf_counter() - began
    row["peak MB"] = _peak_megabytes()
    TempoAgent.fit(agent.world_model, dataset, steps=100, device="cpu")
    return {**row, "peak MB with a fit": _peak_megabytes()}


def _peak_megabytes() -> float:
    """Of this process alone. On Linux, getrusage would count what its parent held."""
    status = Path("/proc/self/status")
    return int(status.read_bytes().split(b"VmHWM:")[1].split()[0]) / 1e3 if status.exists() else float("nan")
