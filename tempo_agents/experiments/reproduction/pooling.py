"""A table's figures, pooled over groups of windows and world models as the paper pools them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from tempo_agents.experiments.arms import FLAT, TEMPO
from tempo_agents.experiments.diagnostics.diagnosis import load_diagnosis
from tempo_agents.experiments.reporting.reports import success_over_time
from tempo_agents.experiments.reproduction.expansion import Entry
from tempo_agents.experiments.reproduction.paper import PROBES, Line
from tempo_agents.experiments.results import Results
from tempo_agents.experiments.statistics import episodes_of, standard_error
from tempo_datasets.errors import InputError

GAIN = "TEMPO - flat"
Record = Mapping[str, Any]


@dataclass(frozen=True)
class Figure:
    line: Line
    samples: np.ndarray = field(default_factory=lambda: np.zeros(0))  # one for each evaluation
    folders: tuple[Path, ...] = ()
    curve: np.ndarray | None = None  # success over time
    departures: tuple[str, ...] = ()
    problem: str = ""
    solved: np.ndarray | None = None  # `(models, windows)`, in percent
    episodes: Sequence[int] = ()  # of those windows

    @property
    def mean(self) -> float | None:
        return float(self.samples.mean()) if len(self.samples) else None

    @property
    def error(self) -> float | None:
        """The standard error of the mean, over models and over the episodes, which all models share."""
        means = self.samples if self.solved is None else self.solved.mean(1)
        of_models = float(means.std(ddof=1) / len(means) ** 0.5) if len(means) > 1 else None
        if self.solved is None:
            return of_models
        of_episodes = standard_error(self.solved.mean(0), self.episodes)
        return None if of_episodes is None else math.hypot(of_episodes, of_models or 0)


def figures_of(
    entries: Sequence[Entry], store: Path, groups: int, failed: Mapping[str, str]
) -> Iterator[Figure]:
    """A figure needs all of its cells. Flat's and TEMPO's are followed by their paired difference."""
    loaded: dict[Path, Record] = {}
    last = None
    for entry in entries:
        folders, probes = tuple(cell.path(store) for cell in entry.cells), entry.line.measure in PROBES
        reasons = [f"{cell.name}: {failed[cell.name]}" for cell in entry.cells if cell.name in failed]
        try:
            if problem := entry.absent or next(iter(reasons), ""):
                raise InputError(problem)
            loaded |= {
                one: load_diagnosis(one) if probes else Results.load(one).record
                for one in folders
                if one not in loaded
            }
            records = [loaded[one] for one in folders]
            figure = (
                _probed(entry.line, records, folders) if probes else _scored(entry, records, groups, folders)
            )
        except InputError as error:
            figure = Figure(entry.line, problem=str(error))
        yield figure
        if last and (last.line.measure, figure.line.measure) == (FLAT, TEMPO):
            known = last.line.value and figure.line.value
            gain = f"{float(figure.line.value) - float(last.line.value):.1f}" if known else ""
            line = figure.line._replace(measure=GAIN, value=gain, error="")
            if figure.solved is None or last.solved is None:
                yield Figure(line, problem=last.problem or figure.problem)
            else:
                lead = figure.solved - last.solved
                yield Figure(
                    line, figure.samples - last.samples, folders, solved=lead, episodes=last.episodes
                )
        last = figure


def pooled_success(records: Sequence[Record], arm: str, groups: int) -> np.ndarray:
    """Success in percent, for each result and each group of its windows. Unlike results are refused."""
    _require_alike([_settings_of(record, arm) for record in records])
    about = [record["arms"].get(arm, {}) for record in records]
    models = [
        (one["world_model_sha256"], one["metric_sha256"], one["settings"]) for one in about if one.get("ours")
    ]
    if any(models.count(model) > 1 for model in models):
        raise InputError("The results cannot be pooled: two are of the same model, which would count twice.")
    outcomes = [record["conditions"][0]["outcomes"][arm]["success"] for record in records]
    return 100 * np.reshape(outcomes, (len(records) * groups, -1)).mean(1)


def _scored(entry: Entry, records: Sequence[Record], groups: int, folders: tuple[Path, ...]) -> Figure:
    samples = pooled_success(records, entry.arm, groups)
    curve = np.mean([success_over_time(record["conditions"][0], entry.arm) for record in records], axis=0)
    departures = tuple(text for text in records[0]["departures"] if not text.startswith("Seeds:"))
    runs = [record["conditions"][0] for record in records]
    solved = 100.0 * np.array([one["outcomes"][entry.arm]["success"] for one in runs])
    return Figure(
        entry.line, samples, folders, curve, departures, "", solved, episodes_of(runs[0]["windows"])
    )


def _probed(line: Line, records: Sequence[Record], folders: tuple[Path, ...]) -> Figure:
    _require_alike(
        [
            {
                **one["probing"],
                **(one["condition"] or {}),
                **_of_agent(one["agent"]),
                "data": one["data"]["sha256"],
            }
            for one in records
        ]
    )
    try:
        values: list[Any] = [reduce(getitem, line.measure.split("."), record) for record in records]
    except KeyError:
        raise InputError(f"{folders[0].name} has no held-out episodes. Collect at least 10.") from None
    return Figure(line, np.array([value for value in values if value is not None]), folders)


def _settings_of(record: Record, arm: str) -> dict[str, Any]:
    (condition,) = record["conditions"]
    versions = {name: record["versions"][name] for name in ("tempo-agents", "stable-worldmodel")}
    rounds = {name: record[name] for name in ("online_rounds", "adapt_rounds")}
    windows = [(one["window"], one["episode_seed"], one["start_step"]) for one in condition["windows"]]
    agent = _of_agent(record["arms"].get(arm, {}))
    return {**condition["settings"], **versions, **rounds, **agent, "windows": windows}


def _of_agent(about: Record) -> dict[str, Any]:
    """All but what a seed changes."""
    history = about.get("provenance", {})
    found = {name: about.get(name) for name in ("class", "size", "kappa", "max_gap", "context_length")}
    for stage, names in (
        ("train", ("objective", "steps", "data")),
        ("fit", ("offline_steps", "online_rounds")),
    ):
        found |= {f"{stage}'s {name}": history.get(stage, {}).get(name) for name in names}
    return found | {name: value for name, value in about.get("settings", {}).items() if name != "seed"}


def _require_alike(settings: Sequence[Record]) -> None:
    for other in settings[1:]:
        if differing := [
            name for name in {**settings[0], **other} if settings[0].get(name) != other.get(name)
        ]:
            raise InputError(
                f"The results cannot be pooled: they differ in {', '.join(differing)}. Run them alike."
            )
