"""About how much disk each cell takes."""

import tempfile
from collections.abc import Iterable
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from tempo_agents.experiments.reproduction.cells import Cell
from tempo_datasets import Episode, InputError, write_episodes
from tempo_datasets.formats.published import ARCHIVES, PACKED_GB, UNPACKED_GB, kept_at
from tempo_envs.registry import resolve

SAMPLE_FRAMES, SAMPLE_ROWS = 4, 200
# Bytes, for compact and for full size. A fit also leaves its latents in the cache.
_USUAL = {"train": (2e6, 75e6), "fit": (3e6, 80e6)}
_RESULT_BYTES = 2e6


def bytes_of(cell: Cell, full_size: bool) -> float | None:
    """A data set's comes from a few real frames, and takes every episode at its longest.

    It is None where the simulator is not installed, or cannot draw.
    """
    if cell.command != "collect":
        return _USUAL.get(cell.command, (_RESULT_BYTES,) * 2)[full_size]
    flags = cell.flags
    try:
        each, steps = _row_bytes(flags["task"], flags["image_size"], flags["render_quality"])
    except InputError:
        return None
    return each * flags["episodes"] * (steps // flags["frame_stride"] + 1)


def download_notes(datasets: Iterable[str]) -> list[str]:
    """A line for each published data set among them that is still to be fetched."""
    return [
        f"{name} needs {PACKED_GB[name] + UNPACKED_GB[name]:.0f} GB more while it is unpacked, and then "
        f"{UNPACKED_GB[name]:.0f} GB. See `tempo download`."
        for name in datasets
        if name in ARCHIVES and not kept_at(name).exists()
    ]


@cache
def _row_bytes(task: str, image_size: int, render_quality: str) -> tuple[float, int]:
    """And the task's longest episode."""
    with resolve(task).task.make_simulator(image_size=image_size, render_quality=render_quality) as simulator:
        frames = [simulator.observe() for _ in islice(simulator.play_expert(0), SAMPLE_FRAMES)]
        actions = np.zeros((SAMPLE_ROWS - 1, len(simulator.bounds[0])))
        rest = 5 * actions[0].nbytes + simulator.state().nbytes
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.h5")
        write_episodes(path, [Episode(np.resize(frames, (SAMPLE_ROWS, *frames[0].shape)), actions)])
        each = path.stat().st_size / SAMPLE_ROWS + rest
    return each, simulator.episode_steps
