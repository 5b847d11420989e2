"""Writes the tables of figures in the README and the manual from the CSV files in docs/results/.

A table stands between `<!-- table MODEL: CONDITION; CONDITION -->` and `<!-- end -->`, and with no
conditions it has all of the model's.
"""

import csv
import json
import re
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

from tempo_agents.experiments.reproduction.paper import lines_of
from tempo_agents.pretrained.names import NAMES, TASKS, WEIGHTS
from tempo_envs.wrappers.catalogue import OURS, PAPERS, PLANAR

DOCS = Path(__file__).parent.parent / "docs"
PAGES = [DOCS.parent / "README.md", DOCS / "results.md", DOCS / "appendix.md", DOCS / "benchmarks.md"]
MARKED = re.compile(r"(<!-- table (\S+?)(?:: (.*?))? -->\n).*?(<!-- end -->)", re.DOTALL)
SUBSET = re.compile(r"block moves|, goal \d")
BEST, PASSING, CLAMP = "best (ours)", "best, not staying (ours)", "clamp (ours)"
FRONT = ("random", "flat", "TEMPO")
GRID_ARMS = {"TEMPO": "TEMPO, `fast`", "best": "`best/`", "adapt": "with `adapt`"}
Row = dict[str, str]


def read_rows(path: Path) -> list[Row]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def estimate(row: Row, name: str, sign: str = "") -> str:
    if not row[f"{name}_low"]:
        return f"{float(row[name]):{sign}.1f}"
    value, low, high = (float(row[name + part]) for part in ("", "_low", "_high"))
    return f"{value:{sign}.1f} [{low:.1f}, {high:.1f}]"


def reading_order(condition: str) -> tuple[int, bool, str]:
    """By task, with the plain conditions first."""
    task, _, rest = condition.split(",")[0].partition("-")
    return (*TASKS, task).index(task), bool(rest), condition


def paper_figures(model: str) -> dict[str, Row]:
    """Each condition's, from the first of the paper's tables that has it."""
    found: dict[str, Row] = {}
    for line in lines_of(["all"]):
        if line.objective == model and line.table != "crosswall":
            reach = f"{line.reach} steps" if "-cross" in line.task else f"offset {line.reach}"
            found.setdefault(f"{line.task}, {reach}", {}).setdefault(line.measure, line.value)
    return {condition: row for condition, row in found.items() if "flat" in row}


def markdown(header: list[str], lines: list[list[str]]) -> str:
    rows = [f"| {' | '.join(line)} |" for line in (header, *lines)]
    return "\n".join([rows[0], "|---" * len(header) + "|", *rows[1:]]) + "\n"


def arms_by_condition(folder: str) -> dict[str, dict[str, Row]]:
    cells: dict[str, dict[str, Row]] = {}
    for path in sorted((DOCS / "results" / folder).glob("*.csv")):
        for row in read_rows(path):
            cells.setdefault(row["condition"], {})[row["arm"]] = row
    return cells


def whole_conditions(folder: str) -> list[tuple[str, dict[str, Row]]]:
    cells = arms_by_condition(folder)
    return [(one, cells[one]) for one in sorted(cells, key=reading_order) if not SUBSET.search(one)]


def rate(row: Row, name: str = "success") -> str:
    return f"{float(row[name]):.1f}" if row[name] else ""


def option_rows(option: str) -> list[tuple[str, Row, dict[str, Row]]]:
    """Each row of that option, with its condition's name and the other arms of that condition."""
    cells: dict[str, dict[str, Row]] = {}
    for path in sorted((DOCS / "results/options").glob(f"{option}-*.csv")):
        for row in read_rows(path):
            if not SUBSET.search(row["condition"]):
                cells.setdefault(row["condition"], {})[row["arm"]] = row
    return [
        (one, row, cells[one])
        for one in sorted(cells, key=reading_order)
        for arm, row in cells[one].items()
        if option in arm
    ]


def against_tempo(row: Row, arms: dict[str, Row]) -> list[str]:
    """Its windows, random, TEMPO, itself, and its paired lead over TEMPO."""
    plain, gain = (rate(arms["TEMPO"]), estimate(row, "vs_tempo", "+")) if "TEMPO" in arms else ("", "")
    return [row["windows"], rate(arms["random"]), plain, estimate(row, "success"), gain]


def routes_table(_: list[str]) -> str:
    clamps = {one: row for one, row, _ in option_rows("clamp")}
    lines = [
        [one, *against_tempo(row, arms), rate(clamp) if (clamp := arms.get(CLAMP) or clamps.get(one)) else ""]
        for one, row, arms in option_rows("route")
    ]
    return markdown(["condition", "windows", "random", "TEMPO", "route", "difference", "clamp alone"], lines)


def seeds_table(_: list[str]) -> str:
    found, results = dict[str, list[Row]](), DOCS / "results"
    for path in (results / "whole-tasks/demos-gympusht.csv", *sorted(results.glob("seeds/*.csv"))):
        for row in read_rows(path):
            if "(ours)" in row["arm"] and not SUBSET.search(row["condition"]):
                found.setdefault(row["condition"], []).append(row)
    lines = []
    for one in sorted(found, key=reading_order):
        (windows,) = {row["windows"] for row in found[one]}  # seeds compare only on the same windows
        rates = [float(row["success"]) for row in found[one]]
        lines.append([one, windows, *map(rate, found[one]), f"{mean(rates):.1f}", f"{stdev(rates):.1f}"])
    return markdown(
        ["condition", "windows", "seed 0", "seed 1", "seed 2", "mean", "standard deviation"], lines
    )


def front_table(conditions: list[str]) -> str:
    """The paper's method and best/, from one run."""
    cells = arms_by_condition("front")
    lines = [
        [one, *(rate(cells[one][arm]) for arm in FRONT), estimate(cells[one][BEST], "success")]
        for one in conditions
    ]
    return markdown(["task and goal", *FRONT, "`best/`"], lines)


def searches_table(_: list[str]) -> str:
    """The front table, with the fast search on the same windows."""
    fast = arms_by_condition("fast")
    lines = [
        [
            one,
            *(rate(arms[arm]) for arm in FRONT),
            *(rate(fast[one][arm]) for arm in FRONT[1:]),
            estimate(arms[BEST], "success"),
        ]
        for one, arms in whole_conditions("front")
    ]
    return markdown(["condition", *FRONT, "flat, `fast`", "TEMPO, `fast`", "`best/`"], lines)


def whole_tasks_table(tasks: list[str]) -> str:
    """Each is a file's name, what its agent learned from, and the published figure, with = between them."""
    lines = []
    for name, data, published in (one.split(" = ") for one in tasks):
        rows = read_rows(DOCS / f"results/whole-tasks/{name}.csv")
        random, (best, *goals) = rows[1], [row for row in rows if "(ours)" in row["arm"]]
        score = f", score {float(best['score']):.2f}" if best["score"] else ""
        by_goal = ", ".join(f"{success(row):.0f}" for row in sorted(goals, key=lambda row: row["condition"]))
        ours = estimate(best, "success") + score
        lines.append(
            [f"`{name.replace('-', '/')}`", data, best["windows"], rate(random), ours, by_goal, published]
        )
    return markdown(
        ["agent", "learned from", "episodes", "random", "success %", "by goal", "best published"], lines
    )


def best_table(_: list[str]) -> str:
    lines = [
        [one, arms[BEST]["windows"], rate(arms["random"]), estimate(arms[BEST], "success")]
        for one, arms in whole_conditions("best")
    ]
    return markdown(["condition", "windows", "random", "`best/`"], lines)


def staying_table(_: list[str]) -> str:
    lines = [
        [
            one,
            *(
                f"{success(arms[arm]):.0f}, {float(arms[arm]['success_at_end']):.0f}"
                for arm in (PASSING, BEST)
            ),
        ]
        for one, arms in whole_conditions("staying")
    ]
    return markdown(["success at any step, and at the end", "`stay=False`", "`best/`"], lines)


def arms_table(folder: str) -> str:
    """Every arm of a folder's runs, as its success."""
    found = whole_conditions(folder)
    names = list(dict.fromkeys(name for _, arms in found for name in arms if name != "do-nothing"))
    lines = [
        [
            one,
            arms["random"]["windows"],
            rate(arms["random"]),
            *(estimate(arms[name], "success") if name in arms else "" for name in names[1:]),
        ]
        for one, arms in found
    ]
    return markdown(["condition", "windows", *(name.removesuffix(" (ours)") for name in names)], lines)


def solved_kept_table(_: list[str]) -> str:
    """A line for each run, since two models may share a condition."""
    paper, lines = paper_figures("lewm"), []
    for path in sorted((DOCS / "results/solved-kept").glob("*.csv"), key=lambda path: path.stem):
        random, flat, tempo = read_rows(path)[1:]
        theirs = paper[flat["condition"]]
        floors = rate(flat, "solved_at_start"), rate(random)
        ours = estimate(flat, "success"), estimate(tempo, "success")
        lines.append([f"`{flat['model']}`", *floors, *ours, f"{theirs['flat']}, {theirs['TEMPO']}"])
    return markdown(["model", "solved at the start", "random", "flat", "TEMPO", "paper: flat, TEMPO"], lines)


def recipe_table(_: list[str]) -> str:
    """Its arm is named for the settings that `make` chose."""
    lines = []
    for one, arms in whole_conditions("recipe"):
        (made,) = (row for arm, row in arms.items() if "as saved" in arm)
        ours = (estimate(row, "success") for row in (made, arms[BEST]))
        lines.append([one, made["windows"], rate(arms["random"]), *ours])
    return markdown(["condition", "windows", "random", "our recipe", "`best/`"], lines)


def quasimetric_table(_: list[str]) -> str:
    rows = [row for path in (DOCS / "results/quasimetric").glob("*.csv") for row in read_rows(path)]
    lines = [
        [
            row["condition"],
            row["windows"],
            estimate(row, "success_b"),
            estimate(row, "success_a"),
            estimate(row, "difference", "+"),
        ]
        for row in sorted(rows, key=lambda row: reading_order(row["condition"]))
    ]
    return markdown(["condition", "windows", "F_phi", "quasimetric", "difference"], lines)


def verdicts_table(_: list[str]) -> str:
    """From the shipped agents' own records."""
    lines = []
    for name in NAMES:
        history = json.loads((WEIGHTS / name / "config.json").read_bytes())["provenance"]
        found, prior = history["verdict"], history.get("prior")
        figures = [
            found["prediction_error"] / found["still_error"],
            found["rank_correlation"],
            found.get("decoder_error"),
        ]
        sizes = (f"{prior[one]:,}" if prior else "" for one in ("episodes", "steps"))
        lines.append([f"`{name}`", *("" if one is None else f"{one:.2f}" for one in figures), *sizes])
    header = ["agent", "prediction error", "rank correlation", "decoder's error"]
    return markdown([*header, "the prior's episodes", "its steps"], lines)


def grid_cells() -> dict[str, dict[tuple[str, str], Row]]:
    """By condition, and then by shift and arm."""
    cells: dict[str, dict[tuple[str, str], Row]] = {}
    for path in (DOCS / "results/grid").glob("*.csv"):
        for row in read_rows(path):
            cells.setdefault(row["condition"], {})[row["shift"], row["arm"]] = row
    return {one: cells[one] for one in sorted(cells, key=reading_order)}


def grid_table(_: list[str]) -> str:
    columns, lines = ("clean", *PAPERS, *OURS, *PLANAR), []
    for condition, cells in grid_cells().items():
        for arm, name in GRID_ARMS.items():
            found = {
                shift: f"{float(row['success']):.0f}" + r"\*" * bool(row["seen"])
                for (shift, one), row in cells.items()
                if one == arm
            }
            factors = "; ".join(f"{shift} {text}" for shift, text in found.items() if shift not in columns)
            lines += [[condition, name, *(found.get(one, "") for one in columns), factors]] * bool(found)
    return markdown(["task and goal", "arm", *columns, "factor shifts"], lines)


class Cell(NamedTuple):
    """One task under one shift, with the runs and the paper's figure that it is compared with."""

    name: str
    shift: str
    clean: Row
    best: Row
    adapted: Row | None
    paper: str


def compared_cells() -> list[Cell]:
    papers = {
        line.task: line.value
        for line in lines_of(["table6", "table7", "table8"])
        if (line.objective, line.measure) == ("lewm", "TEMPO")
    }
    found = []
    for condition, cells in grid_cells().items():
        for shift in (shift for shift, arm in cells if arm == "best"):
            name = f"{condition.split(',')[0]}-{shift}".removesuffix("-clean")
            runs = cells["clean", "best"], cells[shift, "best"], cells.get((shift, "adapt"))
            found.append(Cell(name, shift, *runs, papers.get(name, "")))
    return found


def success(row: Row) -> float:
    return float(row["success"])


def tally_table(_: list[str]) -> str:
    """How many of the grid's cells pass each check."""
    cells = compared_cells()
    shifted = [one for one in cells if one.shift != "clean"]
    checks: dict[str, dict[str, object]] = {
        "blur and colour jitter: within 10 points of clean, with no learning": {
            one.name: success(one.best) >= success(one.clean) - 10 for one in shifted if one.shift in PAPERS
        },
        "a tilted camera: within 25 points of clean, with no learning": {
            one.name: success(one.best) >= success(one.clean) - 25
            for one in shifted
            if one.shift == "camera_tilted"
        },
        "every shift but blur and colour jitter: within 15 points of clean, with `adapt` where needed": {
            one.name: success(one.adapted or one.best) >= success(one.clean) - 15
            for one in shifted
            if one.shift not in PAPERS
        },
        "the paper's tables 6 to 8: at or above its LeWM + TEMPO, with `adapt` where needed": {
            one.name: max(success(one.best), success(one.adapted or one.best)) >= float(one.paper)
            for one in cells
            if one.paper
        },
    }
    lines = []
    for check, passes in checks.items():
        failed = [name for name, passed in passes.items() if not passed]
        lines.append([check, f"{len(passes) - len(failed)} of {len(passes)}", ", ".join(failed)])
    return markdown(["check on `best/`", "cells that pass", "cells that fail"], lines)


def table(model: str, conditions: list[str]) -> str:
    special = {
        "routes": routes_table,
        "seeds": seeds_table,
        "front": front_table,
        "searches": searches_table,
        "best": best_table,
        "solved-kept": solved_kept_table,
        "recipe": recipe_table,
        "staying": staying_table,
        "whole-tasks": whole_tasks_table,
        "quasimetric": quasimetric_table,
        "verdicts": verdicts_table,
        "grid": grid_table,
        "tally": tally_table,
    }
    if model in special:
        return special[model](conditions)
    if model not in ("lewm", "pldm", "patch"):
        return arms_table(model)
    cells = arms_by_condition(model)
    paper = paper_figures(model)
    lines = []
    for condition in conditions or [one for one, _ in whole_conditions(model)]:
        arms, theirs = cells[condition], paper.get(condition)
        floors = [rate(arms[floor]) for floor in ("do-nothing", "random")]
        ours = [estimate(arms[arm], "success") for arm in ("flat", "TEMPO")]
        gain = estimate(arms["TEMPO"], "vs_baseline", "+")
        published = f"{theirs['flat']}, {theirs['TEMPO']}" if theirs else ""
        lines.append([condition, arms["flat"]["windows"], *floors, *ours, gain, published])
    header = ["condition", "windows", "do-nothing", "random", "flat", "TEMPO", "TEMPO - flat"]
    return markdown([*header, "paper: flat, TEMPO"], lines)


def filled(text: str) -> str:
    return MARKED.sub(lambda m: m[1] + table(m[2], m[3].split("; ") if m[3] else []) + m[4], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
