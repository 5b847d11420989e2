"""Which cells have a simulator that is not installed on this node, as on a cluster's login node."""

from collections.abc import Sequence

from tempo_agents.experiments.reproduction.cells import Cell
from tempo_datasets.errors import InputError
from tempo_envs.registry import resolve


def why_missing(task: str) -> str:
    """What the task's simulator lacks here, or nothing."""
    try:
        resolve(task).task.make_simulator().close()
    except InputError as error:
        return str(error)
    return ""


class Missing:
    """The simulators that some cells need and this node lacks."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        tasks = {_simulated(cell): cell.flags["task"] for cell in cells if _simulated(cell)}
        self._reasons = {name: why for name, task in tasks.items() if (why := why_missing(task))}

    def note_on(self, cell: Cell) -> str:
        """A shell comment to follow the cell's command, or nothing."""
        return f"  # {_simulated(cell)} is not installed here" if _simulated(cell) in self._reasons else ""

    def lines(self) -> list[str]:
        """Each reason once, with its tasks."""
        tasks: dict[str, list[str]] = {}
        for name, why in self._reasons.items():
            tasks.setdefault(why, []).append(name)
        return [f"Not installed here: {', '.join(names)}. {why}" for why, names in tasks.items()]


def _simulated(cell: Cell) -> str:
    return "" if cell.command == "train" else resolve(cell.flags["task"]).task.name
