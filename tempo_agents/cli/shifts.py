from dataclasses import dataclass, replace
from pathlib import Path

from tempo_agents import __version__
from tempo_agents.cli import evaluate
from tempo_agents.cli.common import list_written, next_run
from tempo_agents.experiments.online import ROUNDS
from tempo_agents.experiments.reporting.pages import PAGE, Block, write_page
from tempo_agents.experiments.reporting.shift_grid import shift_grids
from tempo_agents.experiments.results import Results
from tempo_agents.experiments.tables import format_table
from tempo_agents.pretrained.names import NAMES
from tempo_datasets import InputError
from tempo_datasets.errors import require_choice, require_whole
from tempo_datasets.files import atomic, require_free, resumable
from tempo_envs.registry import LIGHT_TASKS, resolve
from tempo_envs.task import SPELLINGS


@dataclass(frozen=True)
class Command(evaluate.Command):
    """Run every arm on the same windows, clean and under test-time shifts. A stopped run resumes."""

    task: str = "tworoom"
    """A name, an ID, package:Env-v0, or all: every task but RoboCasa's, with --model lewm or pldm."""
    windows: int = 50
    """How many windows each arm runs in each condition."""
    shift: tuple[str, ...] = ()
    """One or several, such as blur or colour_jitter. By default all that the task has."""
    learn_online: bool = False
    """Let F_phi learn under each shift, on train windows, before it is scored. By default it is fixed."""
    online_rounds: int = ROUNDS
    """The rounds of 50 episodes that --learn-online runs."""
    shifted_only: bool = False
    """Leave out the clean condition."""

    def run(self, command: str) -> None:
        if self.task == "all":
            self._run_all(command)
        else:
            out = self.out or next_run("shifts")
            self._run_task(command, out)
            list_written(out)

    def _run_all(self, command: str) -> None:
        """A folder for each task, inside one that appears when all are done."""
        require_choice("model for --task all", self.model or "lewm", ["lewm", "pldm"])
        if self.arm or self.env.dataset or self.overwrite:
            raise InputError("--task all takes no --arm, --dataset or --overwrite. Name one task for those.")
        if self.size != "compact":
            raise InputError(
                "--task all runs the compact agents, since few tasks have others. Name one task."
            )
        asked = [SPELLINGS.get(shift, shift) for shift in self.shift]
        for shift in asked:
            require_choice("shift", shift, dict.fromkeys(one for task in LIGHT_TASKS for one in task.shifts))
        tasks = [task for task in LIGHT_TASKS if not asked or set(asked) & set(task.shifts)]
        for task in tasks:  # a missing extra stops the run now, not after the tasks that need none
            task.make_simulator().close()
        out = self.out or next_run("shifts")
        require_free(out, overwrite=False)
        with resumable(out, {"command": command, "version": __version__}) as work:
            for task in tasks:
                name, shifts = task.name.lower(), tuple(shift for shift in asked if shift in task.shifts)
                if (work / "tasks" / name).exists():
                    print(Results.load(work / "tasks" / name), end="\n\n")
                else:
                    if (model := f"{self.model or 'lewm'}/{name}") not in NAMES:
                        print(f"{model} does not ship with this version, so only the floors run on {name}.")
                    one = replace(self, task=name, model=model if model in NAMES else "none", shift=shifts)
                    one._run_task(command, work / "tasks" / name)
            names = [task.name.lower() for task in tasks]
            grids = list(shift_grids({name: Results.load(work / "tasks" / name) for name in names}))
            links = Block("Each task's report", links=[(name, f"{name}/{PAGE}") for name in names])
            write_page(work / "tasks", "Every task under shifts", command, [*grids, links])
            with atomic(out, overwrite=False, work=work) as draft:
                (work / "tasks").rename(draft)
        print(*(f"{grid.title}\n{format_table(grid.table)}\n" for grid in grids), sep="\n")
        list_written(out)

    def _run_task(self, command: str, out: Path) -> None:
        scenario = resolve(self.task)
        if scenario.shift is not None:
            raise InputError(f"{self.task} is shifted already. Name the plain task, and use --shift.")
        require_whole(1, online_rounds=self.online_rounds)
        if self.online_rounds != ROUNDS and not self.learn_online:
            raise InputError("--online-rounds has no effect without --learn-online. Add that flag.")
        shifts = [scenario.task.shift_named(shift) for shift in self.shift or scenario.task.shifts]
        offsets = self.offset or [
            None if scenario.task.draws_goals(scenario.variant) else scenario.task.far_offset
        ]
        conditions = shifts if self.shifted_only else [None, *shifts]
        cells = [{"goal_offset": offset, "shift": shift} for offset in offsets for shift in conditions]
        rounds = self.online_rounds if self.learn_online else 0
        self.run_cells(command, out, cells, rounds)
