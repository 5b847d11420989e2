"""Recording expert episodes, in parallel and resumably."""

import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import as_completed
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper
from tqdm import tqdm

from tempo_datasets import Episode, EpisodeFile, InputError, write_episodes
from tempo_datasets.errors import MAX_SEED, require_at_most, require_between, require_whole
from tempo_datasets.files import PathLike, atomic, is_whole, require_free, resumable
from tempo_datasets.source import FRAMES
from tempo_datasets.splits import draw_episode_seed, split_of
from tempo_envs.registry import BUILT_IN, resolve
from tempo_envs.simulator import Simulator
from tempo_envs.workers import default_workers, spawn_pool

SHARD_EPISODES, HEAVY_SHARD_EPISODES, LONG_EPISODE = 50, 5, 1000
MAX_EPISODES = 10_000_000
MOST_BENCHMARK_EPISODES = 1000  # which is OGBench's own million steps
_COLLECTION_STREAM, _TARGET_STREAM = 4, 14


@dataclass(frozen=True)
class Collection:
    """The settings with which `collect` records episodes."""

    episodes: int = 10_000
    """How many episodes. Every tenth is held out for evaluation."""
    image_size: int = 32
    """The side of a stored frame, in pixels."""
    frame_stride: int = 5
    """Store a frame every this many steps. Every action is stored."""
    render_quality: str = "default"
    """default, light or fast. The 2-D tasks look the same in all three."""
    detour_share: float = 0.0
    """The share of training episodes in which careless moves keep interrupting the expert."""
    seed: int = 0
    """Picks the episodes."""
    varied_share: float = 0.0
    """The share of training episodes in which an expert that always has one target gets a random one."""

    def __post_init__(self) -> None:
        require_whole(1, episodes=self.episodes)
        require_whole(0, seed=self.seed)
        require_at_most(MAX_EPISODES, episodes=self.episodes)
        require_at_most(MAX_SEED, seed=self.seed)
        require_between(0, 1, detour_share=self.detour_share, varied_share=self.varied_share)


def record_episode(simulator: Simulator, seed: int, detours: bool = False, varied: bool = False) -> Episode:
    """Play one expert episode. Steps after its last stored frame are dropped."""
    steps, stride = simulator.play_expert(seed, detours), simulator.frame_stride
    if varied:
        simulator.vary_target(np.random.default_rng([_TARGET_STREAM, seed]))
    frames, states, actions = [simulator.observe()], [simulator.state()], []
    for action in steps:
        actions.append(action)
        if len(actions) % stride == 0:
            frames.append(simulator.observe())
            states.append(simulator.state())
    between = np.stack(actions)[: (len(frames) - 1) * stride]
    restoring = np.stack(states), seed, simulator.scene(), simulator.scenery()
    return Episode(np.stack(frames), between, stride, *restoring)


def collect(
    task: str,
    out: PathLike,
    settings: Collection | None = None,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> EpisodeFile:
    """Record `task` into the HDF5 file `out`. The episodes do not depend on `workers`.

    More than one worker means spawned processes, so a script needs `if __name__ == "__main__":`.
    """
    scenario, out, settings = resolve(task), Path(out), settings or Collection()
    if scenario.variant or scenario.shift:
        raise InputError(f"Data comes from the plain task. Collect {scenario.task.name.lower()} instead.")
    if scenario.task.name in BUILT_IN and scenario.task.step_limit:
        require_at_most(
            MOST_BENCHMARK_EPISODES, **{f"The episodes of {scenario.task.name}": settings.episodes}
        )
    workers = default_workers() if workers is None else workers
    require_whole(1, workers=workers)
    require_free(out, overwrite)

    def make_simulator() -> Simulator:
        return scenario.task.make_simulator(
            image_size=settings.image_size,
            frame_stride=settings.frame_stride,
            render_quality=settings.render_quality,
        )

    with make_simulator() as simulator:
        actions = simulator.action_record()
        if settings.frame_stride > simulator.episode_steps:
            raise InputError(f"frame_stride can be at most an episode's {simulator.episode_steps} steps.")
        sample = record_episode(simulator, 0)
        if settings.varied_share:
            simulator.vary_target(np.random.default_rng(0))  # a task that cannot refuses before any work
    record = {"task": scenario.task.name, **actions, **asdict(settings)}
    # The sample keeps a resumed run from mixing episodes when a user's env or policy has changed since.
    sampled = [sample.actions.tolist(), zlib.crc32(sample.frames.data)]
    with resumable(out, {**record, "sample": sampled, "own": scenario.task.source}, FRAMES) as work:
        heavy = scenario.task.heavy or simulator.episode_steps >= LONG_EPISODE
        size = HEAVY_SHARD_EPISODES if heavy else SHARD_EPISODES
        shards = {
            work / f"{first}.h5": range(first, min(first + size, settings.episodes))
            for first in range(0, settings.episodes, size)
        }
        missing = {path: indices for path, indices in shards.items() if not is_whole(path)}
        done = settings.episodes - sum(map(len, missing.values()))
        with tqdm(desc="collect", unit="episode", total=settings.episodes, initial=done, disable=None) as bar:
            for count in _record_shards(CloudpickleWrapper(make_simulator), missing, settings, workers):
                bar.update(count)
        episodes = (one for path, part in shards.items() for one in EpisodeFile(path).read(range(len(part))))
        with atomic(out, overwrite=overwrite, work=work) as draft:
            write_episodes(draft, episodes, {**record, **(provenance or {})})
    return EpisodeFile(out)


def _record_shards(
    make: Any, shards: Mapping[Path, range], settings: Collection, workers: int
) -> Iterator[int]:
    if min(workers, len(shards)) <= 1:
        yield from (_record_shard(make, path, indices, settings) for path, indices in shards.items())
        return
    pool = spawn_pool(workers)
    try:
        jobs = [pool.submit(_record_shard, make, path, indices, settings) for path, indices in shards.items()]
        yield from (job.result() for job in as_completed(jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def _record_shard(make: Any, path: Path, indices: range, settings: Collection) -> int:
    def episodes(simulator: Simulator) -> Iterator[Episode]:
        for index in indices:
            rng, split = np.random.default_rng([_COLLECTION_STREAM, settings.seed, index]), split_of(index)
            while True:
                seed = draw_episode_seed(rng, split)
                detours = split == "train" and rng.random() < settings.detour_share
                varied = split == "train" and rng.spawn(1)[0].random() < settings.varied_share
                episode = record_episode(simulator, seed, detours, varied)
                if simulator.keeps(np.asarray(episode.states)):
                    break
            yield episode

    with make() as simulator:
        write_episodes(path, episodes(simulator), overwrite=True)
    return len(indices)
