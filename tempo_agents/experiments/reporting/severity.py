"""Success against severity, for a run that has several: a panel for each shift."""

import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from tempo_agents.experiments.conditions import label_of
from tempo_agents.experiments.reporting.reports import LEGEND_CHARACTERS, styles_of
from tempo_agents.experiments.results import Results

PICTURE = "severity.png"
LEGEND = (
    "Severity 0 is the clean run, and bands are 95% intervals. "
    "Hollow points mark an agent that was trained on augmentations like that shift."
)
Curves = dict[str, dict[float, dict[str, Any]]]  # a result's rows, by arm and then by severity


def severity_curves(results: Results) -> dict[str, Curves]:
    """By the label of each shift that was run at several severities."""
    rows = defaultdict(list)
    for row in results.rows():
        rows[row["condition"]].append(row)
    panels: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for condition in results.conditions:
        panels[label_of(condition["settings"])].append(condition)
    found: dict[str, Curves] = {}
    for label, shifted in panels.items():
        if len(shifted) > 1:
            clean = panels.get(label_of({**shifted[0]["settings"], "shift": None}), [])
            for condition in [*clean, *sorted(shifted, key=lambda one: one["settings"]["severity"])]:
                for row in rows[condition["label"]]:
                    found.setdefault(label, {}).setdefault(row["arm"], {})[row["severity"] or 0] = row
    return found


@rc_context({"text.parse_math": False})  # names are text, even with a $ in them
def plot_severity(panels: dict[str, Curves], path: Path) -> None:
    columns = min(len(panels), 3)
    rows, arms = -(-len(panels) // columns), list(next(iter(panels.values())))
    styles, labels = styles_of(arms), [textwrap.fill(arm, LEGEND_CHARACTERS) for arm in arms]
    legend_inches = 0.8 + 0.23 * sum(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(2.6 + 4.2 * columns, max(0.4 + 3.2 * rows, legend_inches)), layout="constrained")
    for place, (label, curves) in enumerate(panels.items(), 1):
        axes, lines = figure.add_subplot(rows, columns, place), []
        for arm, curve in curves.items():
            severities, colour = list(curve), styles[arm]["color"]
            rates, low, high = (
                np.array([row[f"success{end}"] for row in curve.values()], float)
                for end in ("", "_low", "_high")
            )
            lines += axes.plot(severities, rates, **styles[arm])
            fills = ["white" if row["seen"] else colour for row in curve.values()]
            axes.scatter(severities, rates, 24, facecolors=fills, edgecolors=colour, zorder=3)
            axes.fill_between(severities, low, high, color=colour, alpha=min(0.12, 0.6 / len(arms)), lw=0)
        axes.set(xlabel="severity", ylabel="success %", ylim=(-3, 103))
        axes.set_title(label, fontsize=10)
        axes.grid(alpha=0.2)
    figure.legend(lines, labels, loc="outside right center", frameon=False, handlelength=3)
    figure.savefig(path, dpi=120)
