"""Success over time, in a grid like figure 6's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.figure
from matplotlib import rc_context

from tempo_agents.experiments.arms import FLAT, TEMPO
from tempo_agents.experiments.reporting.reports import styles_of
from tempo_agents.experiments.reproduction.layout import condition_of
from tempo_agents.experiments.reproduction.pooling import Figure

WRAPPED_COLUMNS = 4


@rc_context({"text.parse_math": False})  # names are text, even with a $ in them
def draw_curves(figures: Sequence[Figure], title: str, path: Path) -> None:
    """Of those that have one."""
    drawn = [(one.line, one.curve) for one in figures if one.curve is not None]
    rows = list(dict.fromkeys(condition_of(line) for line, _ in drawn))
    columns = list(dict.fromkeys(line.column for line, _ in drawn))
    styles = styles_of(list(dict.fromkeys([FLAT, TEMPO, *(line.measure for line, _ in drawn)])))
    width = len(columns) if len(columns) > 1 else min(len(rows), WRAPPED_COLUMNS)
    height = -(-len(rows) * len(columns) // width)
    figure = matplotlib.figure.Figure(
        figsize=(max(6, 0.6 + 2.5 * width), 1.2 + 1.9 * height), layout="constrained"
    )
    panels: dict[int, Any] = {}
    legend = {}
    for line, curve in drawn:
        place = 1 + rows.index(condition_of(line)) * len(columns) + columns.index(line.column)
        if place not in panels:
            panels[place] = figure.add_subplot(height, width, place, ylim=(-2, 102), xlim=(0, len(curve) - 1))
            panels[place].set_title("\n".join(filter(None, (line.column, condition_of(line)))), fontsize=8)
            panels[place].grid(alpha=0.2)
        (legend[line.measure],) = panels[place].plot(curve, drawstyle="steps-post", **styles[line.measure])
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=5, frameon=False, title=title)
    figure.supxlabel("env step", fontsize=10)
    figure.supylabel("success %", fontsize=10)
    figure.savefig(path, dpi=100)
