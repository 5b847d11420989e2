from dataclasses import dataclass, field
from pathlib import Path

from tempo_agents.cli import evaluate
from tempo_agents.cli.common import Hardware, next_run, task_name
from tempo_agents.pretrained.names import BEST
from tempo_datasets import InputError
from tempo_envs.registry import resolve

CROSS_ROOM, CROSS_ROOM_WINDOWS, OTHER_WINDOWS = "tworoom-crossroom", 30, 8


@dataclass(frozen=True)
class Command:
    """A short comparison of shipped agents: a table, a GIF and a report.

    By default it runs the flat planner, TEMPO and our routes, with the goal in the other room. On any other
    task it runs the flat planner, TEMPO and best/TASK.
    """

    task: str = CROSS_ROOM
    """A task that has shipped agents, such as pusht or cube."""
    model: str | None = None
    """An agent's name or folder. By default lewm/TASK."""
    windows: int | None = None
    """How many start and goal pairs. By default 30 across rooms, and 8 elsewhere."""
    first_window: int = 0
    """The index of the first."""
    explain: bool = False
    """Sort each failure by its cause, and show imagined frames and costs in the report."""
    out: Path | None = None
    """The folder to write. By default a new one under runs/."""
    overwrite: bool = False
    """Replace the folder if it holds a result."""
    hardware: Hardware = field(default_factory=Hardware)

    def run(self, command: str) -> None:
        scenario = resolve(self.task)
        if self.model == "none" or f"best/{task_name(self.task)}" not in BEST:
            raise InputError(
                "The demo compares agents on a task that has shipped ones. Use `tempo evaluate`."
            )
        crosses = scenario == resolve(CROSS_ROOM)
        quality = "light" if scenario.task.slow_frames else "default"
        evaluate.Command(
            task=self.task,
            model=self.model,
            route=crosses,
            best=not crosses,
            explain=self.explain,
            windows=(CROSS_ROOM_WINDOWS if crosses else OTHER_WINDOWS)
            if self.windows is None
            else self.windows,
            first_window=self.first_window,
            out=self.out or next_run("demo"),
            overwrite=self.overwrite,
            env=evaluate.EnvFlags(
                render_quality=quality, skip_solved=not (crosses or scenario.task.step_limit) or None
            ),
            hardware=self.hardware,
        ).run(command)
