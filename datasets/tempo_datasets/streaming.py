"""Shuffled clips from a file of any size, in bounded memory.

A batch is filled by up to 16 lanes. Each reads a pool of whole episodes, in random order, and hands out all
of the pool's clips, shuffled. So a frame is decompressed once in an epoch, not once for each clip that it is
in, and processes that share out the lanes together see exactly the batches that one process would.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, islice

import numpy as np

from tempo_datasets.dataset import ACTION, PIXELS, Dataset
from tempo_datasets.errors import InputError
from tempo_datasets.frames import resize

MOST_LANES, SCENE_EPISODES = 16, 16
POOL_BYTES = 2**31  # for all lanes together; each holds at least one episode

Clips = tuple[np.ndarray, np.ndarray]  # (..., blocks + 1, H, W, 3) frames and (..., blocks, A) actions


@dataclass(frozen=True)
class ClipStream:
    file: Dataset
    batch_size: int
    image_size: int
    blocks: int = 3
    action_block: int = 5
    seed: int = 0
    pool_bytes: int = POOL_BYTES
    single_scene: bool = False  # each batch then comes from the episodes of one scene, in place of the lanes

    def __post_init__(self) -> None:
        self.file.require(PIXELS, ACTION, *["scene"] * self.single_scene)
        (height, width, _), stride = self.file.frame_shape, self.file.frame_stride
        if self.action_block % stride or min(height, width) < self.image_size:
            raise InputError(
                f"Training needs frames of {self.image_size} px or more, at a stride that divides "
                f"{self.action_block}. {self.file.name} has {height} x {width} at stride {stride}. "
                f"Record larger ones, as with `tempo collect --image-size {self.image_size}`."
            )
        if not self.clips:
            steps = self.blocks * self.action_block
            raise InputError(f"Training needs episodes of at least {steps} steps; all are shorter.")

    @property
    def clips(self) -> int:
        """In one epoch of the train split."""
        return int(self._counts()[self.file.indices("train")].sum())

    def batches(self, first: int = 0, process: int = 0, processes: int = 1) -> Iterator[Clips]:
        """One process's share of each batch from number `first` on, endlessly, read one batch ahead."""
        lanes = math.gcd(self.batch_size, MOST_LANES)
        if lanes % processes:
            raise InputError(
                f"The number of processes must divide both {MOST_LANES} and the batch size, "
                f"{self.batch_size}. Got {processes}."
            )
        each, own = self.batch_size // lanes, np.split(np.arange(lanes), processes)[process]
        sources = [self._lane(lane, lanes, first * each) for lane in own.tolist()]
        if self.single_scene:
            each = self.batch_size // processes
            sources = [self._of_scenes(first, slice(process * each, (process + 1) * each))]

        def batch() -> Clips:
            frames, actions = zip(*(clip for lane in sources for clip in islice(lane, each)), strict=True)
            return np.stack(frames), np.stack(actions)

        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(batch)
            while True:
                ready, ahead = ahead.result(), reader.submit(batch)
                yield ready

    def _counts(self) -> np.ndarray:
        return np.maximum(0, self.file.lengths - self.blocks * self.action_block // self.file.frame_stride)

    def _lane(self, lane: int, lanes: int, skipped: int) -> Iterator[Clips]:
        counts = self._counts()
        for number, pool in enumerate(self._pools(lane, lanes)):
            starts = [(place, row) for place, index in enumerate(pool) for row in range(counts[index])]
            if skipped < len(starts):
                order = np.random.default_rng([self.seed, lane, number]).permutation(starts)
                yield from self._clips(pool, order[skipped:].tolist())
            skipped = max(0, skipped - len(starts))

    def _of_scenes(self, first: int, share: slice) -> Iterator[Clips]:
        counts, train = self._counts(), self.file.indices("train")
        train = train[counts[train] > 0]
        scenes = np.array([rows[0] for rows in self.file.column("scene", train)])
        for number in count(first):
            rng = np.random.default_rng([self.seed, number])
            alike = rng.permutation(train[scenes == rng.choice(scenes)])[:SCENE_EPISODES].tolist()
            starts = [(place, row) for place, index in enumerate(alike) for row in range(counts[index])]
            picks = np.resize(rng.permutation(len(starts)), self.batch_size)[share]
            yield from self._clips(alike, [starts[pick] for pick in picks])

    def _clips(self, pool: list[int], starts: Sequence[Sequence[int]]) -> Iterator[Clips]:
        """Each start is a place in `pool`, and a row of that episode."""
        span, stride = self.blocks * self.action_block, self.file.frame_stride
        episodes = [(resize(one.frames, self.image_size), one.actions) for one in self.file.read(pool)]
        for place, row in starts:
            frames, actions = episodes[place]
            clip = frames[row : row + span // stride + 1 : self.action_block // stride]
            yield clip, actions[row * stride :][:span].reshape(self.blocks, -1)

    def _pools(self, lane: int, lanes: int) -> Iterator[list[int]]:
        train = self.file.indices("train")
        train = train[self._counts()[train] > 0]
        most_rows = self.pool_bytes / (3 * self.image_size**2 * lanes)
        for epoch in count():
            order = np.random.default_rng([self.seed, epoch]).permutation(train)
            pool: list[int] = []
            rows = most_rows * lane / lanes  # a shorter first pool, so that lanes do not all refill at once
            for index in np.resize(order, max(len(order), lanes))[lane::lanes].tolist():
                if pool and rows + self.file.lengths[index] > most_rows:
                    yield pool
                    pool, rows = [], 0
                pool.append(index)
                rows += self.file.lengths[index]
            yield pool
