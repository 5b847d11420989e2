import shlex
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from tempo_agents.cli import run_command
from tempo_agents.cli.common import RUNS, list_written, next_run
from tempo_agents.experiments.diagnostics.diagnosis import NOT_PROBED
from tempo_agents.experiments.reproduction import disk, report
from tempo_agents.experiments.reproduction.cells import Cell, still_needed
from tempo_agents.experiments.reproduction.expansion import Expansion
from tempo_agents.experiments.reproduction.jobs import Cluster, Sweep
from tempo_agents.experiments.reproduction.paper import lines_of
from tempo_agents.experiments.reproduction.pooling import figures_of
from tempo_agents.experiments.reproduction.protocol import Protocol
from tempo_agents.experiments.reproduction.simulators import Missing
from tempo_datasets import InputError
from tempo_datasets.files import atomic, require_free


@dataclass(frozen=True)
class Command:
    """Run all that the paper's tables need, and print our figures beside theirs. A stopped run resumes."""

    tables: tyro.conf.Positional[tuple[str, ...]]
    """table1 to table3, table5 to table13, figure6, crosswall, or all."""
    dry_run: bool = False
    """List the cells that are still to run, each as its command, and the disk that they need."""
    store: Path = RUNS / "cells"
    """Where finished cells are kept, for any table to reuse. Every node must see it."""
    out: Path | None = None
    """The report's folder. By default a new one under runs/."""
    overwrite: bool = False
    """Replace the folder if it holds a report."""
    protocol: Protocol = field(default_factory=Protocol)
    cluster: Cluster = field(default_factory=Cluster)

    def run(self, command: str) -> None:
        if not self.tables:
            raise InputError("Name a table, as in `tempo reproduce table1 --quick`.")
        entries = Expansion(self.protocol, listing=self.dry_run).entries(lines_of(self.tables))
        wanted = {cell.name: cell for entry in entries for cell in entry.cells}
        cells = still_needed(wanted.values(), self.store)
        kept = sum(cell.path(self.store).exists() for cell in wanted.values())
        summary = (
            f"{len(cells)} cells to run. {kept} of the {len(wanted)} results are in {self.store} already."
        )
        if any(cell.flags.get("arm") and cell.path(self.store).exists() for cell in wanted.values()):
            summary += " Some are your arms'. If their weights have changed since, give a new --arm-version."
        if self.dry_run:
            self._list(cells, summary)
            return
        out = self.out or next_run("-".join(self.tables))
        require_free(out, self.overwrite, report.FOLDER)
        sweep = Sweep(self.store, self.cluster, run_command, self.protocol.size == "full")
        print(summary, flush=True)
        failed = sweep.run(cells)
        figures = list(figures_of(entries, self.store, self.protocol.groups, failed))
        with atomic(out, overwrite=self.overwrite, folder=report.FOLDER) as draft:
            report.write_report(figures, self.protocol, command, draft)
        print(report.as_text(figures, self.protocol), end="\n\n")
        list_written(out)
        absences = {"", *(entry.absent for entry in entries)}
        problems = [f"{name}: {why}" for name, why in failed.items()] + [one.problem for one in figures]
        if problems := [one for one in problems if one not in absences and NOT_PROBED not in one]:
            raise InputError(
                f"The report is incomplete. {problems[0]} The same command runs only what is missing."
            )

    def _list(self, cells: list[Cell], summary: str) -> None:
        sizes = [disk.bytes_of(cell, self.protocol.size == "full") for cell in cells]
        missing = Missing(cells)
        for cell, size in zip(cells, sizes, strict=True):
            room = "size unknown" if size is None else f"{size / 1e6:,.0f} MB"
            print(f"{shlex.join(['tempo', *cell.argv(self.store)])}  # {room}{missing.note_on(cell)}")
        more = ", and more for the data sets whose simulators do not run here" * (None in sizes)
        print(f"\n{summary} They need about {sum(filter(None, sizes)) / 1e9:,.2f} GB{more}.")
        if any(cell.command == "collect" for cell in cells):
            print("A data set takes twice that while it is collected, and fits leave latents in TEMPO_HOME.")
        downloads = disk.download_notes(text.partition("=")[2] for text in self.protocol.dataset)
        for line in (*downloads, *missing.lines()):
            print(line)
