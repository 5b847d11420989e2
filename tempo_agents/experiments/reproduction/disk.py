"""About how much disk each cell takes."""

import tempfile
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from tempo_agents.experiments.reproduction.cells import Cell
from tempo_datasets import Episode, write_episodes
from tempo_envs.registry import resolve

SAMPLE_FRAMES, SAMPLE_ROWS = 4, 200
# Bytes, for compact and for full size. A fit also leaves its latents in the cache.
_USUAL = {"train": (2e6, 75e6), "fit": (3e6, 80e6)}
_RESULT_BYTES = 2e6


def bytes_of(cell: Cell, full_size: bool) -> float:
    """A data set's comes from a few real frames, and takes every episode at its longest."""
    if cell.command != "collect":
        return _USUAL.get(cell.command, (_RESULT_BYTES,) * 2)[full_size]
    flags = cell.flags
    each, steps = _row_bytes(flags["task"], flags["image_size"], flags["render_quality"])
    return each * flags["episodes"] * (steps // flags["frame_stride"] + 1)


@cache
def _row_bytes(task: str, image_size: int, render_quality: str) -> tuple[float, int]:
    """And the task's longest episode."""
    with resolve(task).task.make_simulator(image_size=image_size, render_quality=render_quality) as simulator:
        frames = [simulator.observe() for _ in islice(simulator.play_expert(0), SAMPLE_FRAMES)]
        actions = np.zeros((SAMPLE_ROWS - 1, *simulator.action_space.shape))
        rest = 5 * actions[0].nbytes + simulator.state().nbytes
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.h5")
        write_episodes(path, [Episode(np.resize(frames, (SAMPLE_ROWS, *frames[0].shape)), actions)])
        each = path.stat().st_size / SAMPLE_ROWS + rest
    return each, simulator.episode_steps
