"""Runs of `tempo shifts` on several tasks, as one grid of tasks by shifts for each arm."""

from collections.abc import Iterator, Mapping

from tempo_agents.experiments.floors import DO_NOTHING
from tempo_agents.experiments.reporting.pages import Block
from tempo_agents.experiments.results import Results

CLEAN, SEEN = "clean", "*"


def shift_grids(runs: Mapping[str, Results]) -> Iterator[Block]:
    """`runs` are by task. A cell has the success, and in brackets its paired difference from clean."""
    cells: dict[str, dict[str, dict[str, str]]] = {}  # by arm, then by task, then by shift
    for task, results in runs.items():
        settings = {one["label"]: one["settings"] for one in results.conditions}
        several = len({one["severity"] for one in settings.values()} - {None}) > 1
        for row in results.rows():
            if (cell := settings.get(row["condition"])) and row["arm"] != DO_NOTHING:
                change = "" if row["vs_clean"] is None else f" ({row['vs_clean']:+.0f})"
                line = cells.setdefault(row["arm"], {}).setdefault(
                    f"{task}, offset {cell['goal_offset']}", {}
                )
                column = cell["shift"] and cell["shift"] + f" at {cell['severity']:g}" * several
                line[column or CLEAN] = f"{row['success']:.0f}{change}{SEEN * bool(row['seen'])}"
    for arm, lines in cells.items():
        shifts = list(dict.fromkeys(shift for line in lines.values() for shift in line))
        table = [[task, *(line.get(shift, "") for shift in shifts)] for task, line in lines.items()]
        marked = any(text.endswith(SEEN) for line in lines.values() for text in line.values())
        note = f"; {SEEN} trained on augmentations like that shift" * marked
        yield Block(f"{arm}: success %, and shifted minus clean{note}", [["task", *shifts], *table])
