"""A picture for each probe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tempo_agents.experiments.diagnostics.ranking import COSTS

Record = Mapping[str, Any]
STYLES = {"latent": ("latent distance", "C0"), "temporal": ("TEMPO", "C1")}


@rc_context({"text.parse_math": False})  # names are text, even with a $ in them
def draw(part: str, record: Record, title: str, path: Path) -> None:
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.add_subplot()
    {"clock": _clock, "steps": _steps, "horizon": _horizon, "ranking": _ranking}[part](
        axes, record[part], record["agent"]["kappa"]
    )
    axes.set_title(title, fontsize=10)
    axes.legend(frameon=False, fontsize=9)
    axes.grid(alpha=0.2)
    figure.savefig(path, dpi=110)


def _clock(axes: Axes, found: Record, kappa: int) -> None:
    labels = "same frame index, other episode", f"{kappa} steps apart, same episode"
    for counts, label, colour in zip(found["counts"], labels, ("C4", "C2"), strict=True):
        axes.stairs(counts, kappa * np.array(found["edges"]), fill=True, alpha=0.5, color=colour, label=label)
    axes.set(xlabel="F_phi's distance, in steps", ylabel="pairs")


def _steps(axes: Axes, found: Record, kappa: int) -> None:
    split = "held_out" if "held_out" in found else "train"
    steps = found[split]["steps"]
    for name, (label, colour) in STYLES.items():
        low, middle, high = kappa * np.transpose(found[split]["quartiles"][name])
        axes.plot(
            steps, middle, color=colour, label=label + f", scaled to {kappa} at {kappa}" * (name == "latent")
        )
        axes.fill_between(steps, low, high, color=colour, alpha=0.2, lw=0)
    axes.plot(steps, steps, ":", color="0.4", label="the true gap")
    axes.set(
        xlabel=f"steps between two frames ({split.replace('_', '-')} episodes)",
        ylabel="distance: median and quartiles",
    )


def _horizon(axes: Axes, found: Record, kappa: int) -> None:
    axes.plot(found["steps"], found["predictor"], "o-", label="the predictor")
    axes.plot(found["steps"], found["standing_still"], ":", color="0.4", label="standing still")
    axes.axvline(found["plan_steps"], color="0.7", label="a plan's end")
    axes.set(xlabel="steps ahead", ylabel=f"median error / usual change in {kappa} steps", ylim=(0, None))


def _ranking(axes: Axes, found: Record, kappa: int) -> None:
    successes = np.array([trial["success"] for trial in found["trials"]])
    counts = np.arange(1, successes.shape[1] + 1)
    orders = {
        STYLES[cost]: np.argsort([trial[cost] for trial in found["trials"]], kind="stable") for cost in COSTS
    }
    for (label, colour), order in {**orders, ("hindsight", "0.4"): np.argsort(~successes)}.items():
        ranked = np.take_along_axis(successes, order, axis=1)
        axes.plot(counts, 100 * ranked.mean(0).cumsum() / counts, color=colour, label=label)
    axes.set(xlabel="the best k candidates, by each cost", ylabel="success %", ylim=(-2, 102))
