"""A sweep: one setting's values, each under several seeds, as cells and then as one table and one plot."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from tempo_agents.experiments.arms import FLAT, TEMPO
from tempo_agents.experiments.floors import RANDOM
from tempo_agents.experiments.reporting.pages import COPIED, PAGE, Block, copy_report, write_page
from tempo_agents.experiments.reporting.wording import TERMS, ahead
from tempo_agents.experiments.reproduction.cells import Cell, Input
from tempo_agents.experiments.results import Results
from tempo_agents.experiments.statistics import episodes_of, paired_difference, success_rate
from tempo_agents.experiments.tables import estimate_columns, format_estimate, write_csv
from tempo_agents.making.schedule import Schedule
from tempo_agents.metric import MetricSettings
from tempo_agents.metric.registry import PAPERS, require_metric
from tempo_agents.planning.settings import GuidedSettings, SearchSettings
from tempo_agents.world_models.recipe import Recipe
from tempo_datasets.errors import InputError, require_choice
from tempo_datasets.files import FolderKind, write_json
from tempo_datasets.source import source_key_of
from tempo_envs.registry import import_package

FORMAT, FORMAT_VERSION, RECORD = "tempo-agents sweep", 1, "sweep.json"
FOLDER = FolderKind(RECORD, FORMAT, (PAGE, "sweep.csv", "sweep.png", *COPIED))
# The commands in the order that they run, each with its settings and what its seed changes.
KINDS: dict[str, tuple[Any, ...]] = {
    "train": (Recipe,),
    "fit": (Schedule, MetricSettings),
    "evaluate": (SearchSettings, GuidedSettings),
}
SEEDS = {
    "train": "the training seed: each has its own world model, distance and search noise",
    "fit": "the fitting seed: each has its own distance and search noise, on one world model",
    "evaluate": "the planner's seed: each has its own search noise, on one agent",
}
CEM_SETTINGS = ("samples", "iterations", "elites", "execute", "clip", "preset")
Values = dict[str, Any]


def parse_settings(texts: Sequence[str]) -> list[Values]:
    """Every combination of `name=a,b,c` texts. A bad name or value is refused here, before any cell runs."""
    lists: dict[str, list[Any]] = {}
    for text in texts:
        name, _, values = text.partition("=")
        name, words = name.strip().replace("-", "_"), [word.strip() for word in values.split(",")]
        if not all(words) or name in lists:
            raise InputError(f"Write each --set once, as in weight=0,0.5,1. Got {text!r}.")
        lists[name] = list(dict.fromkeys(_parsed(name, word) for word in words))
    for metric in lists.get("metric", []):
        if not own_code({"metric": metric}):
            require_metric(metric)
    combinations = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    for values, kind in product(combinations, (kind for kinds in KINDS.values() for kind in kinds)):
        kind(**{name: value for name, value in values.items() if _kind_of(name)[1] is kind})
    return combinations


def own_code(values: Values) -> str | None:
    """The digest of the source of a distance of the user's."""
    package, colon, _ = values.get("metric", "").partition(":")
    return source_key_of(import_package(package).__name__) if colon else None


@cache
def _kind_of(name: str) -> tuple[str, Any]:
    """The command that takes a setting, and its dataclass."""
    known = {
        one: (command, kind) for command, kinds in KINDS.items() for kind in kinds for one in asdict(kind())
    }
    known["metric"] = "fit", None
    del known["seed"], known["offset"]  # which have flags of their own
    require_choice("setting", name, known)
    return known[name]


def _parsed(name: str, word: str) -> Any:
    usual: Any = getattr(_kind_of(name)[1], name, PAPERS)
    try:
        if isinstance(usual, bool):
            return {"true": True, "false": False}[word.lower()]
        return int(word) if usual is None else type(usual)(word)
    except (KeyError, ValueError):
        kinds: dict[type, str] = {bool: "True or False", float: "a number"}
        kind = kinds.get(type(usual), "a whole number")
        raise InputError(f"{name} takes {kind}, got {word!r}.") from None


@dataclass(frozen=True)
class Plan:
    """The cells of a sweep. Those before the first command that a setting belongs to are not run again."""

    combinations: Sequence[Values]
    seeds: Sequence[int]
    task: str
    model: Input | None
    data: Cell | Input
    recipe: Recipe
    flags: Mapping[str, Any]  # of every evaluation
    source: tuple[str, ...] = ()  # digests of a task of the user's

    def __post_init__(self) -> None:
        unread = CEM_SETTINGS if self.flags["prior"] else asdict(GuidedSettings())
        if idle := [name for name in self.combinations[0] if name in unread]:
            fix = "Leave out" if self.flags["prior"] else "Add"
            raise InputError(f"{idle[0]} would have no effect on this search. {fix} --prior.")

    @property
    def first(self) -> str:
        """The first command that is run, whose seed is the one that varies."""
        return min((_kind_of(name)[0] for name in self.combinations[0]), key=list(KINDS).index)

    @property
    def arm(self) -> str:
        return "prior (ours)" if self.flags["prior"] else TEMPO

    def cell(self, values: Values, seed: int) -> Cell:
        """The evaluation, which needs the others."""
        given = {
            command: {name: one for name, one in values.items() if _kind_of(name)[0] == command}
            for command in KINDS
        }
        label, shared = f"{self.task} seed {seed}", {"task": self.task, "dataset": self.data, "seed": seed}
        model: Cell | Input | None = self.model
        if self.first == "train":
            # A flag that the task's recipe turns on has a --no form.
            off = {
                f"no_{name}": True
                for name, one in given["train"].items()
                if one is False and getattr(self.recipe, name)
            }
            on = {
                name: one
                for name, one in given["train"].items()
                if one is not True or not getattr(self.recipe, name)
            }
            model = Cell("train", label, {**shared, **on, **off})
        if self.first != "evaluate":
            model = Cell("fit", label, {**shared, "model": model, **given["fit"]}, {"code": own_code(values)})
        skip = (FLAT, "saved") if self.arm == TEMPO else (FLAT, TEMPO, "saved")
        own = values["metric"] if ":" in values.get("metric", "") else None
        flags = {**self.flags, "model": model, "metric": own, "seed": seed, "skip": skip, **given["evaluate"]}
        return Cell("evaluate", label, flags, {"code": self.source})


def rows_of(plan: Plan, store: Path) -> list[dict[str, Any]]:
    """For each combination, the mean success, its interval over episodes and its error over seeds."""
    rows = []
    for values in plan.combinations:
        cells = [plan.cell(values, seed).name for seed in plan.seeds]
        solved, floor, episodes = _outcomes(plan, cells, store)
        rates = 100 * solved.mean(1)
        rows.append(
            {
                **values,
                **estimate_columns("mean", success_rate(solved.mean(0), episodes)),
                "standard_error": float(rates.std(ddof=1) / len(rates) ** 0.5) if len(rates) > 1 else None,
                "random": 100 * float(floor.mean()),
                "each_seed": [f"{rate:.1f}" for rate in rates],
                "cells": cells,
            }
        )
    return rows


def _outcomes(plan: Plan, cells: Sequence[str], store: Path) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """The arm's and the random floor's, `(seeds, windows)`, and each window's episode."""
    runs = [Results.load(store / cell).conditions[0] for cell in cells]
    solved, floor = (
        np.array([one["outcomes"][arm]["success"] for one in runs]) for arm in (plan.arm, RANDOM)
    )
    return solved, floor, episodes_of(runs[0]["windows"])


def winner(plan: Plan, rows: Sequence[Mapping[str, Any]], store: Path) -> str:
    best, *others = sorted(rows, key=lambda row: -row["mean"])
    first, *rest = (
        ", ".join(f"{name}={row[name]}" for name in plan.combinations[0]) for row in (best, *others)
    )
    if not others:
        return f"{first} reached {best['mean']:.1f}% of the goals."
    (ours, _, episodes), (theirs, *_) = (_outcomes(plan, row["cells"], store) for row in (best, others[0]))
    if ours.sum() == theirs.sum():
        return f"{first} and {rest[0]} tied for the best, with {best['mean']:.1f}% of the goals reached."
    lead = paired_difference(ours.mean(0), theirs.mean(0), episodes)
    return f"{first} did best, with {best['mean']:.1f}% of the goals reached: {ahead(lead, rest[0])}"


def table_of(rows: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """From the rows of any `sweep.json`."""
    names = list(rows[0])[: list(rows[0]).index("mean")]
    table = [[*names, "success %", "standard error over seeds", "each seed", "random"]]
    for row in rows:
        error = "" if row["standard_error"] is None else f"{row['standard_error']:.1f}"
        figures = [format_estimate(row, "mean"), error, " ".join(row["each_seed"]), f"{row['random']:.1f}"]
        table.append([*(str(row[name]) for name in names), *figures])
    return table


def summary(plan: Plan, rows: Sequence[Mapping[str, Any]]) -> Block:
    text = (
        f"The seeds {', '.join(map(str, plan.seeds))} are {SEEDS[plan.first]}. All run the same windows, and "
        "the 95% intervals are over the draw of those. The search's other settings are the defaults."
    )
    title = f"{plan.arm} on {plan.flags['task']}: {plan.flags['windows']} {plan.flags['split']} windows"
    return Block(title, table_of(rows), "sweep.png", text)


@rc_context({"text.parse_math": False})
def write_sweep(plan: Plan, rows: list[dict[str, Any]], command: str, folder: Path, store: Path) -> None:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "command": command}
    write_json(folder / RECORD, {**header, "seeds": list(plan.seeds), "seed_of": plan.first, "rows": rows})
    write_csv(folder / "sweep.csv", rows)
    names, block = list(plan.combinations[0]), summary(plan, rows)
    labels = [", ".join(str(row[name]) for name in names) for row in rows]
    figure = Figure(figsize=(max(5.5, 0.7 * len(rows)), 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel=", ".join(names), ylabel="success %", ylim=(-2, 102))
    mean, low, high = (np.array([row[f"mean{end}"] for row in rows], float) for end in ("", "_low", "_high"))
    axes.errorbar(labels, mean, [mean - low, high - mean], fmt="o-", capsize=3, label="mean and 95% interval")
    axes.plot(labels, [row["random"] for row in rows], "--", color="0.4", label=RANDOM)
    axes.set_title(block.title, fontsize=10)
    axes.legend(frameon=False)
    figure.savefig(folder / "sweep.png", dpi=120)
    links = [
        (f"{label}, seed {seed}", copy_report(store / cell, folder))
        for label, row in zip(labels, rows, strict=True)
        for seed, cell in zip(plan.seeds, row["cells"], strict=True)
    ]
    blocks = [block, Block("Each run's report", links=links), Block("Terms", terms=TERMS)]
    write_page(folder, f"Sweep of {', '.join(names)}", command, blocks, answer=[winner(plan, rows, store)])
