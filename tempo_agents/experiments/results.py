"""The record of an evaluation. It stores outcomes, and every figure is worked out from them."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar

from tempo_agents.experiments.arms import FLAT, TEMPO
from tempo_agents.experiments.failures import CAUSES
from tempo_agents.experiments.floors import FLOORS, RANDOM
from tempo_agents.experiments.seen import seen_shifts
from tempo_agents.experiments.statistics import episodes_of, paired_difference, paired_p, success_rate
from tempo_agents.experiments.tables import estimate_columns, format_estimate, format_table
from tempo_agents.world_models.verdict import problems
from tempo_datasets.errors import InputError
from tempo_datasets.files import FolderKind, PathLike, read_record

FORMAT, FORMAT_VERSION = "tempo-agents result", 1
HIGH_FLOOR = 80
RESULTS = "results.json"
RESULT_FOLDER = FolderKind(
    RESULTS,
    FORMAT,
    (
        "summary.csv",
        "windows.csv",
        "curves.png",
        "severity.png",
        "report.html",
        "films/*.jpg",
        "distances.png",
        "tensorboard/events.out.tfevents.*",
        "*-offset-*.gif",
        "*-steps.gif",
    ),
)


@dataclass(frozen=True)
class Results:
    """The outcomes of an evaluation. `record` is what `results.json` holds. Printing gives the table."""

    record: dict[str, Any]
    LEGEND: ClassVar = "Brackets and bands are 95% intervals, grouped by episode, and differences are paired."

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
                    "subset": name,
                    "windows": list(compress(condition["windows"], chosen)),
                    "outcomes": {
                        arm: {key: list(compress(values, chosen)) for key, values in outcome.items()}
                        for arm, outcome in condition["outcomes"].items()
                    },
                }

    def _row(self, condition: dict[str, Any], arm: str) -> dict[str, Any]:
        outcomes, windows, baseline = condition["outcomes"], condition["windows"], self.record["baseline"]
        success, episodes = outcomes[arm]["success"], episodes_of(windows)
        steps = [count for count, reached in zip(outcomes[arm]["steps"], success, strict=True) if reached]
        about = self.record["arms"].get(arm, {})
        row = {
            "condition": condition["label"],
            "arm": arm,
            "model": about.get("model"),
            "size": about.get("size"),
            "windows": len(windows),
            **estimate_columns("success", success_rate(success, episodes)),
            "median_steps": statistics.median(steps) if steps else None,
            "solved_at_start": 100 * sum(window["solved_at_start"] for window in windows) / len(windows),
            "starts_adjusted": sum(window["start_adjusted"] for window in windows),
            "baseline": baseline,
        }
        for name, other in (("vs_baseline", baseline), ("vs_random", RANDOM), ("vs_tempo", TEMPO)):
            skipped = arm in (*FLOORS, other) or other not in outcomes or (name, arm) == ("vs_tempo", FLAT)
            compared = None if skipped else outcomes[other]["success"]
            row |= estimate_columns(name, compared and paired_difference(success, compared, episodes))
            row[f"{name}_p"] = compared and paired_p(success, compared, episodes)
        outcome, clean = outcomes[arm], self._clean(condition)
        errors = [one for one in outcome.get("final_error", ()) if one is not None]
        at_end = outcome.get("success_at_end")
        return {
            **row,
            "severity": condition["settings"]["severity"],
            **estimate_columns("success_at_end", at_end and success_rate(at_end, episodes)),
            "median_final_error": statistics.median(errors) if errors else None,
            **estimate_columns(
                "vs_clean", paired_difference(success, clean[arm]["success"], episodes) if clean else None
            ),
            "seen": "+".join(seen_shifts(about, condition["settings"])) or None,
            "episodes": len(set(episodes)),
            "score": statistics.mean(outcome["score"]) if "score" in outcome else None,
        }

    def _clean(self, part: dict[str, Any]) -> dict[str, Any] | None:
        """For a shifted condition, the outcomes of the same windows unshifted, if they were run."""

        def cell(one: dict[str, Any]) -> list[Any]:
            return [
                one.get("subset"),
                one["settings"]["goal_offset"],
                [each["window"] for each in one["windows"]],
            ]

        clean = (one for one in self._parts() if not one["settings"]["shift"] and cell(one) == cell(part))
        return next((one["outcomes"] for one in clean), None) if part["settings"]["shift"] else None

    def warnings(self) -> list[str]:
        """What makes the figures easy to misread: high floors, another task's agent, and bad verdicts."""
        found = []
        for condition in self.conditions:
            task = condition["settings"]["task"]
            if (
                floor := max(100 * statistics.mean(condition["outcomes"][one]["success"]) for one in FLOORS)
            ) > HIGH_FLOOR:
                found.append(
                    f"A floor solves {floor:.0f}% of {condition['label']}, so these windows say little. "
                    "Take further goals, or no solved starts: `tempo evaluate --offset N --skip-solved True`."
                )
            for arm, about in self.record["arms"].items():
                history, model = about.get("provenance", {}), about.get("model") or arm
                if history.get("task") not in (None, task):
                    found.append(f"{model} was trained on {history['task']}, and is run on {task}.")
                found += [f"{model}: {problem}" for problem in problems(history.get("verdict", {}))]
        return list(dict.fromkeys(found))

    def tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        """Each condition's title and table of text, and a table of the causes of any sorted failures."""
        baseline = self.record["baseline"]
        for condition in self._parts():
            rows = [self._row(condition, arm) for arm in condition["outcomes"]]
            first = rows[0]
            title = f"{first['condition']}: {first['windows']} windows"
            if first["episodes"] < first["windows"]:
                title += f" of {first['episodes']} episode{'s' * (first['episodes'] > 1)}"
                title += " (too few for intervals)" * (first["success_low"] is None)
            title += f", {first['solved_at_start']:.1f}% solved at the start"
            if first["starts_adjusted"]:
                title += f", {first['starts_adjusted']} starts moved to fit the shift"
            header = ["arm", "model", "success %", "score", "at the end", f"vs {baseline}", "vs TEMPO"]
            header += ["vs random", "vs clean", "median steps", "final error", "seen in training"]
            yield title, [header, *map(self._texts, rows)]
            sorted_ = {arm: one["failure"] for arm, one in condition["outcomes"].items() if "failure" in one}
            if sorted_ and "subset" not in condition:
                counts = [
                    [arm, *(str(causes.count(cause)) for cause in CAUSES)] for arm, causes in sorted_.items()
                ]
                yield f"Why it failed: {first['condition']}", [["arm", *CAUSES], *counts]

    def _texts(self, row: dict[str, Any]) -> list[str]:
        return [
            row["arm"],
            ", ".join(part for part in (row["model"], row["size"]) if part),
            format_estimate(row, "success"),
            "" if row["score"] is None else f"{row['score']:.3f}",
            format_estimate(row, "success_at_end"),
            format_estimate(row, "vs_baseline", "+"),
            "" if row["baseline"] == TEMPO else format_estimate(row, "vs_tempo", "+"),
            format_estimate(row, "vs_random", "+"),
            format_estimate(row, "vs_clean", "+"),
            "" if row["median_steps"] is None else f"{row['median_steps']:g}",
            "" if row["median_final_error"] is None else f"{row['median_final_error']:.3g}",
            row["seen"] or "",
        ]

    def __str__(self) -> str:
        blocks = [f"{title}\n{format_table(table)}" for title, table in self.tables()]
        notes = [
            f"{self.LEGEND} Departures from the paper:",
            *(f"- {text}" for text in self.record["departures"]),
        ]
        return "\n\n".join([*blocks, *(f"Warning: {text}" for text in self.warnings()), "\n".join(notes)])
