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
    """Pair two runs window by window, and give A minus B. Runs with unlike envs or windows are refused."""

    a: tyro.conf.Positional[Path]
    """A run's folder, or its results.json."""
    b: tyro.conf.Positional[Path]
    """The run to set against it."""
    arms: tuple[str, str] | None = None
    """An arm of A and an arm of B. By default every arm that both have."""
    out: Path | None = None
    """Also write the table to this CSV file."""
    overwrite: bool = False
    """Replace the file if it exists."""

    def run(self, command: str) -> None:
        if self.out is not None and self.out.suffix.lower() != ".csv":
            raise InputError(f"--out is a CSV file, so end its name with .csv. Got {self.out}.")
        rows = compare(Results.load(self.a), Results.load(self.b), self.arms)
        if self.out is not None:
            with atomic(self.out, overwrite=self.overwrite) as draft:
                write_csv(draft, rows)
        print(format_comparison(rows))
