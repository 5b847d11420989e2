"""The record of an evaluation. It stores outcomes, and every figure is worked out from them."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from tempo_agents.experiments.arms import FLAT, TEMPO
from tempo_agents.experiments.floors import FLOORS, RANDOM
from tempo_agents.experiments.statistics import mcnemar_p, paired_difference, success_rate
from tempo_agents.experiments.tables import estimate_columns, format_estimate, format_table
from tempo_datasets.errors import InputError
from tempo_datasets.files import FolderKind, PathLike, read_record

FORMAT, FORMAT_VERSION = "tempo-agents result", 1
RESULTS = "results.json"
RESULT_FOLDER = FolderKind(
    RESULTS,
    FORMAT,
    (
        "summary.csv",
        "windows.csv",
        "curves.png",
        "distances.png",
        "tensorboard",
        "*-offset-*.gif",
        "*-steps.gif",
    ),
)


@dataclass(frozen=True)
class Results:
    """The outcomes of an evaluation. `record` is what `results.json` holds. Printing gives the table."""

    record: dict[str, Any]

    @classmethod
    def load(cls, path: PathLike) -> "Results":
        """From a run's folder, or its `results.json`."""
        path = Path(path) if Path(path).is_file() else Path(path, RESULTS)
        results = cls(read_record(path, FORMAT, FORMAT_VERSION))
        try:
            str(results)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is incomplete ({error!r}). Run the evaluation again.") from error
        return results

    @property
    def conditions(self) -> list[dict[str, Any]]:
        """Each env setting that was run, with its windows and each arm's outcomes."""
        return self.record["conditions"]

    def rows(self) -> list[dict[str, Any]]:
        """A flat summary for each condition, subset and arm. Rates are in percent, differences in points."""
        return [self._row(part, arm) for part in self._parts() for arm in part["outcomes"]]

    def _parts(self) -> Iterator[dict[str, Any]]:
        """Each condition, followed by the subsets of its windows that the task names."""
        for condition in self.conditions:
            yield condition
            for name in sorted({name for window in condition["windows"] for name in window["subsets"]}):
                chosen = [name in window["subsets"] for window in condition["windows"]]
                yield {
                    "label": f"{condition['label']}, {name}",
                    "settings": condition["settings"],
                    "windows": list(compress(condition["windows"], chosen)),
                    "outcomes": {
                        arm: {key: list(compress(values, chosen)) for key, values in outcome.items()}
                        for arm, outcome in condition["outcomes"].items()
                    },
                }

    def _row(self, condition: dict[str, Any], arm: str) -> dict[str, Any]:
        outcomes, windows, baseline = condition["outcomes"], condition["windows"], self.record["baseline"]
        success = outcomes[arm]["success"]
        steps = [count for count, reached in zip(outcomes[arm]["steps"], success, strict=True) if reached]
        about = self.record["arms"].get(arm, {})
        row = {
            "condition": condition["label"],
            "arm": arm,
            "model": about.get("model"),
            "size": about.get("size"),
            "windows": len(windows),
            **estimate_columns("success", success_rate(success)),
            "median_steps": statistics.median(steps) if steps else None,
            "solved_at_start": 100 * sum(window["solved_at_start"] for window in windows) / len(windows),
            "starts_adjusted": sum(window["start_adjusted"] for window in windows),
            "baseline": baseline,
        }
        for name, other in (("vs_baseline", baseline), ("vs_random", RANDOM), ("vs_tempo", TEMPO)):
            skipped = arm in (*FLOORS, other) or other not in outcomes or (name, arm) == ("vs_tempo", FLAT)
            compared = None if skipped else outcomes[other]["success"]
            row |= estimate_columns(name, compared and paired_difference(success, compared))
            row[f"{name}_p"] = compared and mcnemar_p(success, compared)
        return {**row, "severity": condition["settings"]["severity"]}

    def __str__(self) -> str:
        blocks, baseline = [], self.record["baseline"]
        for condition in self._parts():
            rows = [self._row(condition, arm) for arm in condition["outcomes"]]
            first = rows[0]
            title = f"{first['condition']}: {first['windows']} windows"
            title += f", {first['solved_at_start']:.1f}% solved at the start"
            if first["starts_adjusted"]:
                title += f", {first['starts_adjusted']} starts moved to fit the shift"
            table = [["arm", "model", "success %", f"vs {baseline}", "vs TEMPO", "vs random", "median steps"]]
            table += [
                [
                    row["arm"],
                    ", ".join(part for part in (row["model"], row["size"]) if part),
                    format_estimate(row, "success"),
                    format_estimate(row, "vs_baseline", "+"),
                    "" if baseline == TEMPO else format_estimate(row, "vs_tempo", "+"),
                    format_estimate(row, "vs_random", "+"),
                    "" if row["median_steps"] is None else f"{row['median_steps']:g}",
                ]
                for row in rows
            ]
            blocks.append(f"{title}\n{format_table(table)}")
        notes = ["Brackets are 95% intervals, and differences are paired. Departures from the paper:"]
        return "\n\n".join([*blocks, "\n".join(notes + [f"- {text}" for text in self.record["departures"]])])
