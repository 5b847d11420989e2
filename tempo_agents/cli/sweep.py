import math
import shlex
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from tempo_agents.cli import run_command
from tempo_agents.cli.common import RUNS, list_written, next_run
from tempo_agents.experiments.reproduction.cells import Cell, Input, still_needed
from tempo_agents.experiments.reproduction.jobs import Cluster, Sweep
from tempo_agents.experiments.reproduction.simulators import Missing, why_missing
from tempo_datasets import InputError
from tempo_datasets.errors import require_whole
from tempo_datasets.files import atomic, folder_digest, require_free
from tempo_envs.registry import resolve

if TYPE_CHECKING:
    from tempo_agents.experiments.sweep import Plan

MOST_RUNS = 1000


@dataclass(frozen=True)
class Command:
    """Vary a setting of the planner, the fit or the training over seeds. A stopped run resumes."""

    set: Annotated[list[str], tyro.conf.UseAppendAction] = field(default_factory=list)
    """A flag of evaluate, fit or train and its values, as in weight=0,0.5,1. May be repeated."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """The seeds of the first command that a setting belongs to, and of those after it."""
    task: str = "tworoom"
    """A name such as tworoom-crossroom, an ID, or package:Env-v0."""
    model: str | None = None
    """The agent's name or folder, unless a training setting is varied. By default lewm/TASK."""
    dataset: str | None = None
    """The episodes to train and fit on. By default the task's are collected."""
    prior: bool = False
    """Score the search with the action prior in place of the paper's."""
    offset: int | None = None
    """How many steps away the goal is. By default 25."""
    windows: int = 50
    """How many windows each run has."""
    split: str = "train"
    """train, since a sweep chooses a setting; or eval."""
    dry_run: bool = False
    """List the cells that are still to run, each as its command."""
    store: Path = RUNS / "cells"
    """Where finished cells are kept, for any sweep to reuse. Every node must see it."""
    out: Path | None = None
    """The report's folder. By default a new one under runs/."""
    overwrite: bool = False
    """Replace the folder if it holds a sweep."""
    cluster: Cluster = field(default_factory=Cluster)

    def run(self, command: str) -> None:
        runs = len(self.seeds) * math.prod(len({*text.partition("=")[2].split(",")}) for text in self.set)
        if runs > MOST_RUNS:
            raise InputError(f"A sweep has at most {MOST_RUNS:,} runs, got {runs:,}. Set fewer values.")
        # Imported only now, so that a refusal does not wait for torch.
        from tempo_agents.experiments import sweep
        from tempo_agents.experiments.tables import format_table

        plan = self._plan()
        wanted = [plan.cell(values, seed) for values in plan.combinations for seed in plan.seeds]
        cells = still_needed(wanted, self.store)
        if self.dry_run:
            missing = Missing(cells)
            listed = (shlex.join(["tempo", *one.argv(self.store)]) + missing.note_on(one) for one in cells)
            print(*listed, f"{len(cells)} cells to run.", *missing.lines(), sep="\n")
            return
        out = self.out or next_run("sweep")
        require_free(out, self.overwrite, sweep.FOLDER)
        if failed := Sweep(self.store, self.cluster, run_command, False).run(cells):
            name, why = next(iter(failed.items()))
            raise InputError(f"{name} failed: {why} The same command runs only what is missing.")
        rows = sweep.rows_of(plan, self.store)
        with atomic(out, overwrite=self.overwrite, folder=sweep.FOLDER) as draft:
            sweep.write_sweep(plan, rows, command, draft, self.store)
        block = sweep.summary(plan, rows)
        print(
            sweep.winner(plan, rows, self.store),
            block.title,
            format_table(block.table),
            block.text,
            "",
            sep="\n",
        )
        list_written(out)

    def _plan(self) -> "Plan":
        from tempo_agents.experiments import sweep
        from tempo_agents.experiments.conditions import Condition
        from tempo_agents.experiments.evaluation import window_indices
        from tempo_agents.making.recipes import collection_for, training_for
        from tempo_agents.pretrained.names import locate

        if not (self.set and self.seeds) or len({*self.seeds}) < len(self.seeds):
            raise InputError("Give a setting and distinct seeds, as in --set weight=0,0.5,1 --seeds 0 1 2.")
        require_whole(0, seeds=min(self.seeds))
        window_indices(self.windows)
        combinations, task = sweep.parse_settings(self.set), resolve(self.task).task
        if not (self.dry_run and why_missing(self.task)):  # fail now, not in each cell
            Condition.of(self.task, {"goal_offset": self.offset, "split": self.split})
        plain = self.task if ":" in self.task else task.name.lower()
        data: Cell | Input = Cell(
            "collect", plain, {"task": plain, **asdict(collection_for(task.name))}, {"code": task.source}
        )
        if self.dataset:
            data = Input.of_data(self.dataset)
        flags = {name: getattr(self, name) for name in ("task", "offset", "windows", "split", "prior")}
        flags |= {"gif_windows": 0, "render_quality": "light" if task.slow_frames else None}
        plan = sweep.Plan(
            combinations, self.seeds, plain, None, data, training_for(task.name), flags, task.source
        )
        if plan.first == "train":
            if self.model:
                raise InputError("A training setting makes new models, so leave out --model.")
            return plan
        model = self.model or f"lewm/{task.name.lower()}"
        place = partial(locate, size="compact")
        return replace(plan, model=Input.watched(model, place, lambda: folder_digest(place(model), model)))
