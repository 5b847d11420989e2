"""Where windows come from: an expert simulated on the spot, a data set, or a variant's own rule."""

from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np

from tempo_datasets import EpisodeFile, InputError
from tempo_datasets.files import PathLike
from tempo_datasets.splits import SPLITS, draw_episode_seed
from tempo_datasets.windows import draw_starts
from tempo_envs.simulator import Simulator, Snapshot, Window

Draw = Callable[[np.random.Generator], Window | None]
MAX_DRAWS = 2000
_WINDOW_STREAM = 2


class WindowSource:
    """Maps an index to a window, the same one in every process. It moves the simulator to do so."""

    def __init__(
        self,
        simulator: Simulator,
        offset: int,
        split: str,
        dataset: PathLike | None,
        variant: str | None,
        skip_solved: bool,
    ) -> None:
        self._simulator, self._offset, self._split = simulator, offset, split
        self._skip_solved = skip_solved
        self._draw: Draw
        if variant is not None:
            if dataset is not None:
                raise InputError(f"{variant} draws its own starts and goals. Leave out the data set.")
            self._draw = partial(self._from_variant, variant)
        elif dataset is not None:
            file = EpisodeFile(dataset)
            self._draw = partial(self._from_file, file, self._usable_episodes(file))
        else:
            _require_offset_fits(offset, simulator.episode_steps, simulator.name)
            self._draw = self._from_expert

    def __getitem__(self, index: int) -> Window:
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
        return _window(seed, np.stack(actions), start, start_state, simulator.state())

    def _from_file(self, file: EpisodeFile, indices: np.ndarray, rng: np.random.Generator) -> Window:
        gap = self._offset // file.frame_stride
        (pick,), (row,) = draw_starts(file.lengths[indices], np.array([gap]), rng)
        (episode,) = file.read([indices[pick]])
        if episode.states is None or episode.seed is None:
            raise InputError(f"{file.path} has no state and seed columns to restore. Use `tempo collect`.")
        start = row * file.frame_stride
        actions = episode.actions[: start + self._offset]
        return _window(episode.seed, actions, start, episode.states[row], episode.states[row + gap])

    def _usable_episodes(self, file: EpisodeFile) -> np.ndarray:
        task = file.record.get("task", self._simulator.name)
        if task != self._simulator.name:
            raise InputError(f"{file.path} holds episodes of {task}, not of {self._simulator.name}.")
        indices = file.indices(self._split)
        if not len(indices):
            raise InputError(f"{file.path} has no {self._split} episodes. Collect at least 10 episodes.")
        _require_offset_fits(self._offset, (file.lengths[indices].max() - 1) * file.frame_stride, file.path)
        if self._offset % file.frame_stride:
            raise InputError(
                f"{file.path} has a frame every {file.frame_stride} steps, so goal_offset must be a "
                f"multiple of that, got {self._offset}."
            )
        return indices


def _window(seed: int, actions: np.ndarray, start: int, first: np.ndarray, last: np.ndarray) -> Window:
    return Window(Snapshot(seed, actions[:start], first), Snapshot(seed, actions, last), actions[start:])


def _require_offset_fits(offset: int, longest: int, source: object) -> None:
    if offset > longest:
        raise InputError(
            f"goal_offset={offset} is longer than any episode of {source}. Choose at most {longest}."
        )
