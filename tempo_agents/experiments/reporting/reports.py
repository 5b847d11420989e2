"""A result as files: JSON, CSV, TensorBoard and success-over-time curves."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure

from tempo_agents.board import Board
from tempo_agents.experiments.floors import DO_NOTHING, RANDOM
from tempo_agents.experiments.results import RESULTS, Results
from tempo_agents.experiments.statistics import episodes_of, success_rate
from tempo_agents.experiments.tables import write_csv
from tempo_datasets.files import write_json

FLOOR_STYLES: dict[str, dict[str, Any]] = {
    DO_NOTHING: {"color": "0.15", "linestyle": (0, (1, 5)), "linewidth": 1.2, "zorder": 2.2},
    RANDOM: {"color": "0.45", "linestyle": (0, (4, 7)), "linewidth": 1.2, "zorder": 2.1},
}
OUTCOMES = ("success", "steps", "final_error", "success_at_end", "failure", "score")
LEGEND_CHARACTERS = 30
COLOURS = [
    colormaps["tab20"](index) for index in [*range(0, 20, 2), *range(1, 20, 2)] if index // 2 != 7
]  # no grey


def styles_of(arms: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A colour for each of 18 arms. Later lines are thinner and broken, so that none hides its equal."""
    ours = [arm for arm in arms if arm not in FLOOR_STYLES]
    widths = np.linspace(4, 1.8, len(ours)) if len(ours) > 1 else [2] * len(ours)
    return FLOOR_STYLES | {
        arm: {
            "color": COLOURS[place % len(COLOURS)],
            "linewidth": width,
            "linestyle": (place, (3, 1 + place % 4)) if place else "-",
        }
        for place, (arm, width) in enumerate(zip(ours, widths, strict=True))
    }


def _intervals(condition: dict[str, Any], arm: str) -> np.ndarray:
    """The low and the high end at each step, which are NaN where there are too few episodes."""
    outcome, episodes = condition["outcomes"][arm], np.array(episodes_of(condition["windows"]))
    solved_at = np.where(outcome["success"], outcome["steps"], np.inf)
    changes = np.unique([0, *solved_at])
    ends = np.array([success_rate(solved_at <= step, episodes)[1:] for step in changes], float)
    return ends[np.searchsorted(changes, np.arange(condition["settings"]["budget"] + 1), "right") - 1].T


def write_reports(results: Results, folder: Path) -> None:
    write_json(folder / RESULTS, {**results.record, "summary": results.rows()})
    write_csv(folder / "summary.csv", results.rows())
    write_csv(
        folder / "windows.csv",
        [
            {
                "condition": condition["label"],
                "arm": arm,
                **window,
                **{name: outcome[name][place] if name in outcome else None for name in OUTCOMES},
            }
            for condition in results.conditions
            for arm, outcome in condition["outcomes"].items()
            for place, window in enumerate(condition["windows"])
        ],
    )
    _plot_curves(results, folder / "curves.png")
    with Board(folder / "tensorboard") as board:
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
    arms = list(results.conditions[0]["outcomes"])
    styles = styles_of(arms)
    # The legend stands at the side, a line for each arm, and the figure grows to hold it.
    labels = [textwrap.fill(arm, LEGEND_CHARACTERS) for arm in arms]
    legend_inches = 0.8 + 0.23 * sum(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(3.4 + 4.2 * columns, max(0.6 + 3.2 * rows, legend_inches)), layout="constrained")
    for place, condition in enumerate(results.conditions, 1):
        axes, lines = figure.add_subplot(rows, columns, place), []
        for arm in arms:
            rates = success_over_time(condition, arm)
            lines += axes.plot(rates, drawstyle="steps-post", **styles[arm])
            low, high = _intervals(condition, arm)
            axes.fill_between(
                range(len(rates)),
                low,
                high,
                step="post",
                color=styles[arm]["color"],
                alpha=min(0.12, 0.6 / len(arms)),
                lw=0,
            )
        axes.set(
            xlabel="env step", ylabel="success %", ylim=(-2, 102), xlim=(0, condition["settings"]["budget"])
        )
        axes.set_title(condition["label"], fontsize=10)
        axes.grid(alpha=0.2)
    figure.legend(lines, labels, loc="outside right center", frameon=False, handlelength=3)
    models = dict.fromkeys(
        f"{row['model'] or row['arm']} ({row['size']})" for row in results.rows() if row["size"]
    )
    figure.suptitle(", ".join([*models, f"{len(condition['windows'])} windows"]), fontsize=10)
    figure.savefig(path, dpi=120)
