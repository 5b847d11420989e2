"""Other people's episodes in our simulators: restoring their states, and drawing missing frames."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from tempo_datasets.cache import ArrayCache
from tempo_datasets.dataset import ACTION, PIXELS, STATE, Dataset, Read
from tempo_datasets.errors import InputError
from tempo_datasets.frames import resize
from tempo_datasets.source import FRAMES
from tempo_datasets.splits import split_of
from tempo_envs.diffusion_policy import in_units_of
from tempo_envs.layouts import require_states, require_task, state_columns
from tempo_envs.simulator import Simulator, Snapshot

LIKE_FRAMES = 1.0  # of 255, on average; JPEG stays under it, and 2.6 has moved a result by 24 points
SAMPLED_EPISODES, POSSIBLE_SHARE = 20, 0.9
FAR_OUT_SHARE, TINY_SHARE = 0.25, 0.02
_frame_errors: WeakKeyDictionary[Dataset, dict[object, float]] = WeakKeyDictionary()


def of_task(dataset: Dataset, simulator: Simulator, restorable: bool = False) -> Dataset:
    """`dataset`, checked against the simulator's task. If it has states and no frames, it is given some."""
    require_task(dataset, simulator.name, len(simulator.bounds[0]))
    dataset = in_units_of(simulator.name, dataset)
    if dataset.restores_exactly:
        if restorable and not {STATE, "seed"} <= set(dataset.widths):
            raise InputError(f"{dataset.name} has no state and seed columns to restore. Use `tempo collect`.")
    elif isinstance(dataset, Recorded):
        return dataset
    elif restorable or not dataset.frame_shape or state_columns(dataset, simulator.name):
        dataset = Recorded(dataset, simulator, 1 if restorable else simulator.frame_stride)
    if "task" not in dataset.record:
        _require_units(dataset, simulator)
        dataset = copy.copy(dataset)
        dataset.record = {**dataset.record, "task": simulator.name, **simulator.action_record()}
    return dataset


def _require_units(dataset: Dataset, simulator: Simulator) -> None:
    """Noisy actions may pass the bounds a little, as recorded before a clip, but not by their whole range."""
    if not dataset.action_dim:
        return
    source = dataset._source if isinstance(dataset, Recorded) else dataset
    actions = source.actions(range(0, len(source), -(-len(source) // SAMPLED_EPISODES)))
    low, high = simulator.bounds
    if (
        actions.size
        and ((actions < 2 * low - high) | (actions > 2 * high - low)).mean(0).max() > FAR_OUT_SHARE
    ):
        raise InputError(
            f"The actions of {dataset.name} range from {actions.min():.3g} to {actions.max():.3g}, "
            f"far outside the bounds of {simulator.name}, {low.min():g} to {high.max():g}. "
            "Convert them to the task's units."
        )
    if actions.any() and (np.abs(actions).max(0) < TINY_SHARE * (high - low)).all():
        warnings.warn(
            f"No action of {dataset.name} is over {np.abs(actions).max():.2g}, where the bounds of "
            f"{simulator.name} reach {high.max():g}. Check that they are in the task's units.",
            stacklevel=2,
        )


class Recorded(Dataset):
    """`source` with the simulator's own `state` column. Frames that it lacks are drawn once, and cached."""

    def __init__(self, source: Dataset, simulator: Simulator, drawn_stride: int) -> None:
        self._source, self._simulator, self._columns = (
            source,
            simulator,
            require_states(source, simulator.name),
        )
        self.name, self.action_dim, self.record = source.name, source.action_dim, dict(source.record)
        self.frame_shape, self.widths = (
            source.frame_shape,
            {STATE: sum(source.widths[one] for one in self._columns)},
        )
        self.sources, self.unused, self.notes = source.sources, source.unused, source.notes
        self.draws = not source.frame_shape
        self._replays = self.draws and simulator.replays_recordings
        if self.draws:
            self.frame_stride, self.frame_shape = drawn_stride, (simulator.image_size,) * 2 + (3,)
            self.record["drawn"] = [simulator.image_size, drawn_stride, simulator.render_quality]
            self.sources = {**source.sources, PIXELS: "the simulator, which draws its states"}
        with source.reading() as read:
            self._require_possible(read)
            spans = list(self._spans(read))
        if not spans:
            raise InputError(f"No {simulator.episode_steps} steps of {self.name} are worth replaying.")
        self._episodes, self._firsts, steps = np.array(spans).T
        self.lengths = steps // self.frame_stride + 1

    def indices(self, split: str) -> np.ndarray:
        """By the source's episodes, so that the chunks of one share a split."""
        return np.flatnonzero([split_of(episode) == split for episode in self._episodes])

    def _digest(self) -> str:
        return self._source.sha256

    def _recorded_states(self, read: Read, episode: int, rows: slice) -> np.ndarray:
        parts = [read(name, episode, rows) for name in self._columns]
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float64)

    def _require_possible(self, read: Read) -> None:
        lengths, task = self._source.lengths, self._simulator.name
        picks = np.unique(np.linspace(0, len(lengths) - 1, SAMPLED_EPISODES, dtype=int)).tolist()
        states = np.concatenate(
            [self._recorded_states(read, one, slice(0, lengths[one], 10)) for one in picks]
        )
        share = np.mean([np.isfinite(state).all() and self._simulator.allows(state) for state in states])
        if share < POSSIBLE_SHARE:
            raise InputError(
                f"{self.name} is of another task than {task}: {1 - share:.0%} of its states cannot occur "
                "there. Set the task to match."
            )

    def _spans(self, read: Read) -> Iterator[tuple[int, int, int]]:
        """A source episode, a first row, and the steps from there."""
        chunk = self._simulator.episode_steps
        for episode, length in enumerate(self._source.lengths.tolist()):
            if not self._replays:
                yield episode, 0, length - 1
                continue
            states = self._recorded_states(read, episode, slice(0, length))
            for first, last in pairwise(range(0, length, chunk)):
                if self._simulator.worth_replaying(states[first : last + 1]):
                    yield episode, first, chunk

    @contextmanager
    def _reading(self) -> Iterator[Read]:
        simulator, stride = self._simulator, self.frame_stride
        with self._source.reading() as source:

            def actions(index: int) -> np.ndarray:
                first, steps = self._firsts[index], (self.lengths[index] - 1) * stride
                return source(ACTION, self._episodes[index], slice(first, first + steps)).astype(np.float32)

            @lru_cache(1)
            def states(index: int) -> np.ndarray:
                rows = slice(
                    self._firsts[index], self._firsts[index] + (self.lengths[index] - 1) * stride + 1
                )
                found = self._recorded_states(source, self._episodes[index], rows)
                return (_replayed(simulator, found[0], actions(index)) if self._replays else found)[::stride]

            def read(column: str, index: int, rows: slice) -> np.ndarray:
                if column == ACTION:
                    return actions(index).reshape(-1, stride * self.action_dim)[rows]
                if column == STATE:
                    return states(index)[rows]
                if not self.draws:
                    return source(PIXELS, index, rows)
                kept = ArrayCache(
                    "frames", [self.sha256, simulator.name, self.record["drawn"]], FRAMES, compressed=True
                )
                if index not in kept:
                    kept.put(index, np.stack([_drawn(simulator, _at(one)) for one in states(index)]))
                return kept[index][rows]

            yield read


def source_episode(dataset: Dataset, index: int) -> int:
    """The recorded episode that one of `dataset` is, or is a chunk of."""
    return int(dataset._episodes[index] if isinstance(dataset, Recorded) else index)


def snapshots(dataset: Dataset, index: int, rows: list[int]) -> list[Snapshot]:
    """Those moments of an episode. Without a seed of ours, the episode's index stands for one."""
    with dataset.reading() as read:
        states = read(STATE, index, slice(0, max(rows) + 1))
        actions = dataset.actions_before(read, index, max(rows))
        seed = int(read("seed", index, slice(0, 1))[0]) if dataset.restores_exactly else int(index)
    scenery = dataset.scenery(index)
    return [
        Snapshot(seed, actions[: row * dataset.frame_stride], states[row], dataset.restores_exactly, scenery)
        for row in rows
    ]


def frame_error(dataset: Dataset, simulator: Simulator) -> float:
    """How far a restored frame is from the stored one, on average, of 255. It warns if that is far."""
    if isinstance(dataset, Recorded) and dataset.draws:
        return 0.0
    index = int(dataset.lengths.argmax())
    row, side = int(dataset.lengths[index]) // 2, min(simulator.image_size, *dataset.frame_shape[:2])
    known = _frame_errors.setdefault(dataset._source if isinstance(dataset, Recorded) else dataset, {})
    if (view := (simulator.name, simulator.render_quality, side)) not in known:
        with dataset.reading() as read:
            (stored,) = resize(read(PIXELS, index, slice(row, row + 1)), side)
        _drawn(simulator, *snapshots(dataset, index, [row]))
        known[view] = float(np.abs(resize(simulator.draw(), side) - stored.astype(np.float32)).mean())
    if known[view] > LIKE_FRAMES:
        warnings.warn(
            f"Renderer mismatch: a restored frame of {simulator.name} differs from the one in "
            f"{dataset.name} by {known[view]:.1f} of 255 on average. A model that learned from this data "
            "may score too low. Check the task and render_quality.",
            stacklevel=2,
        )
    return known[view]


def _at(state: np.ndarray) -> Snapshot:
    return Snapshot(0, np.zeros(0), state, replays=False)


def _drawn(simulator: Simulator, snapshot: Snapshot) -> np.ndarray:
    return simulator.reset(options={"start": snapshot})[0]


def _replayed(simulator: Simulator, first: np.ndarray, actions: np.ndarray) -> np.ndarray:
    simulator.factors = {}
    simulator.restore(_at(first))
    states = [simulator.state()]
    for action in actions.clip(*simulator.bounds):
        simulator.advance(action)
        states.append(simulator.state())
    return np.stack(states)
