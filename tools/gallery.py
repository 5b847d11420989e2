"""Draws docs/media/shifts.png, each task under the paper's shifts, and corruptions.png, the further ones."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from tempo_envs.registry import BUILT_IN, LIGHT_TASKS

WINDOW = 1
MEDIA = Path(__file__).parent.parent / "docs/media"
FURTHER = ("noise", "jpeg", "occlusion", "lighting", "camera_shift")


def draw_shifts() -> None:
    tasks = [task for task in LIGHT_TASKS if not task.step_limit]
    columns = 2 + max(len(task.usual_shifts) for task in tasks)
    figure = Figure(figsize=(1.6 * columns, 1.8 * len(tasks)), layout="constrained")
    grid = figure.subplots(len(tasks), columns, squeeze=False)
    for row, task in zip(grid, tasks, strict=True):
        panels: dict[str, np.ndarray] = {}
        for shift in (None, *task.usual_shifts):
            with gym.make(task.env_id(shift=shift)) as env:
                frame, info = env.reset(seed=WINDOW)
            panels |= {shift: frame} if shift else {task.name: frame, "its goal": info["goal"]}
        for axes, (title, frame) in zip(row, panels.items(), strict=False):
            axes.imshow(frame)
            axes.set_title(title, fontsize=10)
            axes.set(xticks=[], yticks=[])
        for axes in row[len(panels) :]:
            axes.remove()
    figure.savefig(MEDIA / "shifts.png", dpi=100)


def draw_corruptions() -> None:
    figure = Figure(figsize=(1.6 * len(FURTHER), 7.2), layout="constrained")
    rows = [(BUILT_IN[name], severity) for name in ("PushT", "Reacher") for severity in (1, 3)]
    for row, (task, severity) in zip(figure.subplots(len(rows), len(FURTHER)), rows, strict=True):
        for axes, shift in zip(row, FURTHER, strict=True):
            axes.set(xticks=[], yticks=[], visible=shift in task.shifts)
            if shift in task.shifts:
                with gym.make(task.env_id(shift=shift), severity=severity) as env:
                    axes.imshow(env.reset(seed=WINDOW)[0])
                axes.set_title(f"{shift} at {severity}", fontsize=10)
    figure.savefig(MEDIA / "corruptions.png", dpi=80)


if __name__ == "__main__":
    draw_shifts()
    draw_corruptions()
