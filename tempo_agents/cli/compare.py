from dataclasses import dataclass
from pathlib import Path

import tyro

from tempo_agents.experiments.comparison import compare, format_comparison
from tempo_agents.experiments.results import Results
from tempo_agents.experiments.tables import write_csv
from tempo_datasets import InputError
from tempo_datasets.files import atomic


@dataclass(frozen=True)
class Command:
    """Pair runs window by window, and give A minus each of the others. Unlike runs are refused."""

    a: tyro.conf.Positional[Path]
    """A run's folder, or its results.json."""
    b: tyro.conf.Positional[tuple[Path, ...]]
    """One or more runs to set against it."""
    arms: tuple[str, str] | None = None
    """An arm of A and an arm of B. By default every arm that both have."""
    out: Path | None = None
    """Also write the table to this CSV file."""
    overwrite: bool = False
    """Replace the file if it exists."""

    def run(self, command: str) -> None:
        if self.out is not None and self.out.suffix.lower() != ".csv":
            raise InputError(f"--out is a CSV file, so end its name with .csv. Got {self.out}.")
        if not self.b:
            raise InputError("Give at least two runs, as in `tempo compare runs/a runs/b`.")
        first = Results.load(self.a)
        rows = [
            {**row, "run_b": str(b)} for b in self.b for row in compare(first, Results.load(b), self.arms)
        ]
        if self.out is not None:
            with atomic(self.out, overwrite=self.overwrite) as draft:
                write_csv(draft, rows)
        print(format_comparison(rows))
