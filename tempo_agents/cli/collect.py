from dataclasses import dataclass, field
from pathlib import Path

from tempo_agents.cli.common import default_dataset
from tempo_agents.making.recipes import collection_for
from tempo_envs.collection import Collection, collect
from tempo_envs.registry import resolve


@dataclass(frozen=True)
class Command:
    """Record expert episodes in stable-worldmodel's HDF5 layout. A stopped run resumes.

    The defaults below are the shared ones. Some tasks have their own: see making/recipes.py.
    """

    task: str = "tworoom"
    """A task's name, or package:Env-v0."""
    out: Path | None = None
    """The file to write. By default runs/TASK.h5."""
    overwrite: bool = False
    """Replace the file if it exists."""
    workers: int | None = None
    """Processes. By default one a core, and at most 4. The episodes do not depend on it."""
    data: Collection = field(default_factory=Collection)

    def task_defaults(self) -> "Command":
        return Command(data=collection_for(resolve(self.task).task.name))

    def run(self, command: str) -> None:
        out = self.out or default_dataset(self.task)
        file = collect(
            self.task,
            out,
            self.data,
            workers=self.workers,
            overwrite=self.overwrite,
            provenance={"command": command},
        )
        held_out = len(file.indices("eval"))
        print(f"Wrote {out}: {len(file):,} episodes, {held_out:,} held out, {file.lengths.sum():,} frames.")
