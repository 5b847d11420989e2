"""Where windows come from: an expert simulated on the spot, a data set, or a variant's own rule."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tempo_datasets import Dataset, InputError, Source, open_dataset
from tempo_datasets.splits import SPLITS, draw_episode_seed
from tempo_datasets.windows import draw_starts
from tempo_envs.recorded import frame_error, of_task, snapshots, source_episode
from tempo_envs.simulator import Simulator, Snapshot, Window

Draw = Callable[[np.random.Generator], Window | None]
MAX_DRAWS = 2000
OWN = "own"  # as a variant: the task's own starts and goals
TRAIN_SEEDS = 5 * 2**29  # the first of those episodes' seeds in the train split
_WINDOW_STREAM = 2
_shared: WeakValueDictionary[object, Window] = WeakValueDictionary()


class WindowSource:
    """Maps an index to a window, the same one in every process. It moves the simulator to do so."""

    def __init__(
        self,
        simulator: Simulator,
        offset: int,
        split: str,
        dataset: Source | None,
        variant: str | None,
        skip_solved: bool,
    ) -> None:
        self._simulator, self._offset, self._split = simulator, offset, split
        self._skip_solved, self._own = skip_solved, variant == OWN
        self._shares = simulator.shares_windows and dataset is None and variant is None
        self._draw: Draw
        self.frame_error: float | None = None
        if variant is not None:
            if dataset is not None:
                raise InputError(f"{variant} draws its own starts and goals. Leave out the data set.")
            self._draw = partial(self._from_variant, variant)
        elif dataset is not None:
            file = of_task(open_dataset(dataset), simulator, restorable=True)
            self._draw = partial(self._from_file, file, self._usable_episodes(file))
            self.frame_error = frame_error(file, simulator)
        else:
            _require_offset_fits(offset, simulator.episode_steps, simulator.name)
            self._draw = self._from_expert

    def own(self, index: int, goal: Any = None) -> Window:
        """In the eval split, the index is the seed that the task's own env would be reset with."""
        self._simulator.factors = {}
        return self._simulator.own_window(index + TRAIN_SEEDS * (self._split == "train"), goal)

    def __getitem__(self, index: int) -> Window:
        if self._own:
            return self.own(index)
        if not self._shares:
            return self._cut(index)
        key = type(self._simulator), self._offset, self._split, self._skip_solved, index
        return _shared.setdefault(key, _shared.get(key) or self._cut(index))

    def _cut(self, index: int) -> Window:
        rng = np.random.default_rng([_WINDOW_STREAM, SPLITS.index(self._split), index])
        self._simulator.factors = {}
        solved = filtered = 0
        for _ in range(MAX_DRAWS):
            if (window := self._draw(rng)) is None:
                continue
            if not self._simulator.admits(window):
                filtered += 1
            elif self._skip_solved and self._simulator.reached(window.start.state, window.goal.state):
                solved += 1
            else:
                return window
        if filtered:
            raise InputError(f"No window passes the filters of {self._simulator.name}. Raise goal_offset.")
        if solved:
            raise InputError("Every window is solved at its start. Raise goal_offset, or unset skip_solved.")
        raise InputError(
            f"goal_offset={self._offset} is longer than any of {MAX_DRAWS} episodes of "
            f"{self._simulator.name} allowed. Choose a smaller offset."
        )

    def _from_variant(self, variant: str, rng: np.random.Generator) -> Window:
        return self._simulator.variant_window(variant, draw_episode_seed(rng, self._split))

    def _from_expert(self, rng: np.random.Generator) -> Window | None:
        # Drawing the row first, and dropping episodes that end too soon, makes starts uniform over rows.
        simulator, seed = self._simulator, draw_episode_seed(rng, self._split)
        start = int(rng.integers(simulator.episode_steps - self._offset + 1))
        steps = simulator.play_expert(seed)
        actions = list(islice(steps, start))
        start_state = simulator.state()
        actions += islice(steps, self._offset)
        if len(actions) < start + self._offset:
            return None
        taken, scenery = np.stack(actions), simulator.scenery()
        return Window(
            Snapshot(seed, taken[:start], start_state, scenery=scenery),
            Snapshot(seed, taken, simulator.state(), scenery=scenery),
            taken[start:],
        )

    def _from_file(self, file: Dataset, indices: np.ndarray, rng: np.random.Generator) -> Window:
        gap = self._offset // file.frame_stride
        (pick,), (row,) = draw_starts(file.lengths[indices], np.array([gap]), rng)
        start, goal = snapshots(file, indices[pick], [row, row + gap])
        source = source_episode(file, indices[pick]) if self._simulator.replays_recordings else None
        return Window(start, goal, goal.actions[len(start.actions) :], source)

    def _usable_episodes(self, file: Dataset) -> np.ndarray:
        indices = file.indices(self._split)
        if not len(indices):
            raise InputError(
                f"{file.name} has no {self._split} episodes. Give it at least 10: every tenth is held out."
            )
        _require_offset_fits(self._offset, (file.lengths[indices].max() - 1) * file.frame_stride, file.name)
        if self._offset % file.frame_stride:
            raise InputError(
                f"{file.name} has a frame every {file.frame_stride} steps, so goal_offset must be a "
                f"multiple of that, got {self._offset}."
            )
        return indices


def _require_offset_fits(offset: int, longest: int, source: object) -> None:
    if offset > longest:
        raise InputError(
            f"goal_offset={offset} is longer than any episode of {source}. Choose at most {longest}."
        )
