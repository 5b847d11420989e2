"""Draws docs/media/shifts.png: one window of each task, clean and under each of its shifts."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from tempo_envs.registry import LIGHT_TASKS

WINDOW = 1


def main() -> None:
    columns = 2 + max(len(task.shifts) for task in LIGHT_TASKS)
    figure = Figure(figsize=(1.6 * columns, 1.8 * len(LIGHT_TASKS)), layout="constrained")
    grid = figure.subplots(len(LIGHT_TASKS), columns, squeeze=False)
    for row, task in zip(grid, LIGHT_TASKS, strict=True):
        panels: dict[str, np.ndarray] = {}
        for shift in (None, *task.shifts):
            with gym.make(task.env_id(shift=shift)) as env:
                frame, info = env.reset(seed=WINDOW)
            panels |= {shift: frame} if shift else {task.name: frame, "its goal": info["goal"]}
        for axes, (title, frame) in zip(row, panels.items(), strict=False):
            axes.imshow(frame)
            axes.set_title(title, fontsize=10)
            axes.set(xticks=[], yticks=[])
        for axes in row[len(panels) :]:
            axes.remove()
    figure.savefig(Path(__file__).parent.parent / "docs/media/shifts.png", dpi=100)


if __name__ == "__main__":
    main()
