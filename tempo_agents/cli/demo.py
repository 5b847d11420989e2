from dataclasses import dataclass, field
from pathlib import Path

from tempo_agents.cli import evaluate
from tempo_agents.cli.common import Hardware, next_run


@dataclass(frozen=True)
class Command:
    """The flat planner, TEMPO and our routes, with the goal in the other room: a table, a GIF and maps."""

    model: str = "lewm/tworoom"
    """An agent's name or folder."""
    windows: int = 30
    """How many start and goal pairs."""
    out: Path | None = None
    """The folder to write. By default a new one under runs/."""
    overwrite: bool = False
    """Replace the folder if it holds a result."""
    hardware: Hardware = field(default_factory=Hardware)

    def run(self, command: str) -> None:
        evaluate.Command(
            task="tworoom-crossroom",
            model=self.model,
            route=True,
            windows=self.windows,
            out=self.out or next_run("demo"),
            overwrite=self.overwrite,
            hardware=self.hardware,
        ).run(command)
