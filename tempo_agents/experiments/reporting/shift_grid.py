"""Runs of `tempo shifts` on several tasks, as one grid of tasks by shifts for each arm."""

from collections.abc import Iterator, Mapping

from tempo_agents.experiments.floors import DO_NOTHING
from tempo_agents.experiments.reporting.pages import Block
from tempo_agents.experiments.results import Results

CLEAN = "clean"


def shift_grids(runs: Mapping[str, Results]) -> Iterator[Block]:
    """`runs` are by task. A cell has the success, and in brackets its paired difference from clean."""
    cells: dict[str, dict[str, dict[str, str]]] = {}  # by arm, then by task, then by shift
    for task, results in runs.items():
        settings = {one["label"]: one["settings"] for one in results.conditions}
        for row in results.rows():
            if (cell := settings.get(row["condition"])) and row["arm"] != DO_NOTHING:
                change = "" if row["vs_clean"] is None else f" ({row['vs_clean']:+.0f})"
                line = cells.setdefault(row["arm"], {}).setdefault(
                    f"{task}, offset {cell['goal_offset']}", {}
                )
                line[cell["shift"] or CLEAN] = f"{row['success']:.0f}{change}"
    for arm, lines in cells.items():
        shifts = list(dict.fromkeys(shift for line in lines.values() for shift in line))
        table = [[task, *(line.get(shift, "") for shift in shifts)] for task, line in lines.items()]
        yield Block(f"{arm}: success %, and shifted minus clean", [["task", *shifts], *table])
