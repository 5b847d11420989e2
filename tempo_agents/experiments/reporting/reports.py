"""A result as files: JSON, CSV, TensorBoard and success-over-time curves."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from torch.utils.tensorboard import SummaryWriter

from tempo_agents.experiments.floors import DO_NOTHING, RANDOM
from tempo_agents.experiments.results import RESULTS, Results
from tempo_agents.experiments.tables import write_csv
from tempo_datasets.files import write_json

FLOOR_STYLES: dict[str, dict[str, Any]] = {
    DO_NOTHING: {"color": "0.6", "linestyle": ":"},
    RANDOM: {"color": "0.4", "linestyle": "--"},
}


def write_reports(results: Results, folder: Path) -> None:
    write_json(folder / RESULTS, {**results.record, "summary": results.rows()})
    write_csv(folder / "summary.csv", results.rows())
    write_csv(
        folder / "windows.csv",
        [
            {"condition": condition["label"], "arm": arm, **window, "success": success, "steps": steps}
            for condition in results.conditions
            for arm, outcome in condition["outcomes"].items()
            for window, success, steps in zip(
                condition["windows"], outcome["success"], outcome["steps"], strict=True
            )
        ],
    )
    _plot_curves(results, folder / "curves.png")
    with SummaryWriter(folder / "tensorboard") as board:
        for condition in results.conditions:
            for arm in condition["outcomes"]:
                for step, rate in enumerate(success_over_time(condition, arm)):
                    board.add_scalar(f"{condition['label']}/{arm}", rate, step)


def success_over_time(condition: dict[str, Any], arm: str) -> np.ndarray:
    """The percentage of windows solved by each step, from 0 to the budget."""
    outcome = condition["outcomes"][arm]
    steps = np.array(outcome["steps"])[outcome["success"]]
    return (
        100
        * np.bincount(steps, minlength=condition["settings"]["budget"] + 1).cumsum()
        / len(outcome["steps"])
    )


@rc_context({"text.parse_math": False})  # names are text, even with a $ in them
def _plot_curves(results: Results, path: Path) -> None:
    count = len(results.conditions)
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = Figure(figsize=(1 + 3.8 * columns, 0.6 + 3 * rows), layout="constrained")
    for place, condition in enumerate(results.conditions, 1):
        axes = figure.add_subplot(rows, columns, place)
        arms = list(condition["outcomes"])
        lines = [
            axes.plot(success_over_time(condition, arm), drawstyle="steps-post", **FLOOR_STYLES.get(arm, {}))[
                0
            ]
            for arm in arms
        ]
        axes.set(
            xlabel="env step", ylabel="success %", ylim=(-2, 102), xlim=(0, condition["settings"]["budget"])
        )
        axes.set_title(condition["label"], fontsize=10)
        axes.grid(alpha=0.2)
    figure.legend(lines, arms, loc="outside lower center", ncols=4, frameon=False)
    models = dict.fromkeys(
        f"{row['model'] or row['arm']} ({row['size']})" for row in results.rows() if row["size"]
    )
    figure.suptitle(", ".join([*models, f"{len(condition['windows'])} windows"]), fontsize=10)
    figure.savefig(path, dpi=120)
