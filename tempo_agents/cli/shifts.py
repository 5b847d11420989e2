from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tempo_agents import __version__
from tempo_agents.cli import evaluate
from tempo_agents.cli.common import list_written, next_run
from tempo_agents.experiments.reporting.pages import PAGE, Block, write_page
from tempo_agents.experiments.reporting.shift_grid import shift_grids
from tempo_agents.experiments.reproduction.simulators import why_missing
from tempo_agents.experiments.results import Results
from tempo_agents.experiments.tables import format_table
from tempo_agents.making.schedule import ROUNDS
from tempo_agents.planning.settings import GuidedSettings
from tempo_agents.pretrained.names import NAMES
from tempo_datasets import InputError
from tempo_datasets.errors import require_choice, require_whole
from tempo_datasets.files import atomic, resumable
from tempo_envs.registry import BUILT_IN, resolve
from tempo_envs.task import Task, shifts_in


@dataclass(frozen=True)
class EnvFlags(evaluate.EnvFlags):
    severity: tuple[float, ...] = (1.0,)  # type: ignore[assignment]
    """Scales a shift. With several, each is run, and the report draws success against severity."""


@dataclass(frozen=True)
class Command(evaluate.Command):
    """Run every arm on the same windows, clean and under test-time shifts. A stopped run resumes."""

    task: str = "tworoom"
    """A name, an ID, package:Env-v0, or all: every installed task, with --model lewm or pldm."""
    windows: int = 50
    """How many windows each arm runs in each condition."""
    shift: tuple[str, ...] = ()
    """One or several, such as blur or noise. blur+noise is both at once. By default blur, colour_jitter and
    the task's factor shifts."""
    learn_online: bool = False
    """Let F_phi learn under each shift, on train windows, before it is scored. By default it is fixed."""
    online_rounds: int = ROUNDS
    """The rounds of 50 episodes that --learn-online runs."""
    shifted_only: bool = False
    """Leave out the clean condition."""
    env: EnvFlags = field(default_factory=EnvFlags)

    def run(self, command: str) -> None:
        if not self.env.severity:
            raise InputError("--severity needs a value, or several, as in --severity 0.5 1 2.")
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
        known = dict.fromkeys(one for task in BUILT_IN.values() for one in task.shifts)
        for shift in shifts_in(self.shift):
            require_choice("shift", shift, known)
        tasks = [task for task in BUILT_IN.values() if not task.step_limit]  # a benchmark is run by its name
        tasks = [task for task in tasks if not self.shift or self._shifts_of(task)]
        if lacking := [one for one in self.shift if not any(one in self._shifts_of(task) for task in tasks)]:
            raise InputError(f"No task has all of {lacking[0]}. Combine shifts that one task has.")
        tasks = list(filter(_can_run, tasks))
        out = self.out or next_run("shifts")
        if out.exists():
            raise InputError(f"{out} exists. Give another --out.")
        with resumable(out, {"command": command, "version": __version__}) as work:
            for task in tasks:
                name = task.name.lower()
                if (work / "tasks" / name).exists():
                    print(Results.load(work / "tasks" / name), end="\n\n")
                else:
                    self._on(task)._run_task(command, work / "tasks" / name)
            names = [task.name.lower() for task in tasks]
            grids = list(shift_grids({name: Results.load(work / "tasks" / name) for name in names}))
            links = Block("Each task's report", links=[(name, f"{name}/{PAGE}") for name in names])
            write_page(work / "tasks", "Every task under shifts", command, [*grids, links])
            with atomic(out, overwrite=False, work=work) as draft:
                (work / "tasks").rename(draft)
        print(*(f"{grid.title}\n{format_table(grid.table)}\n" for grid in grids), sep="\n")
        list_written(out)

    def _shifts_of(self, task: Task) -> tuple[str, ...]:
        return tuple(shift for shift in self.shift if set(shifts_in(shift)) <= set(task.shifts))

    def _on(self, task: Task) -> "Command":
        """This command for one of all the tasks."""
        one = replace(self, task=task.name.lower(), shift=self._shifts_of(task))
        if (model := f"{self.model or 'lewm'}/{one.task}") in NAMES:
            return replace(one, model=model)
        print(f"{model} does not ship with this version, so only the floors run on {one.task}.")
        plain = replace(one, model="none", guided=GuidedSettings(), adapt_rounds=Command.adapt_rounds)
        return replace(plain, route=False, clamp=False, prior=False, best=False, controls=False, adapt=False)

    def _run_task(self, command: str, out: Path) -> None:
        scenario = resolve(self.task)
        if scenario.shift is not None:
            raise InputError(f"{self.task} is shifted already. Name the plain task, and use --shift.")
        require_whole(1, online_rounds=self.online_rounds)
        if self.online_rounds != ROUNDS and not self.learn_online:
            raise InputError("--online-rounds has no effect without --learn-online. Add that flag.")
        shifts = [scenario.task.shift_named(shift) for shift in self.shift or scenario.task.usual_shifts]
        offsets = self.offset or [
            None if scenario.task.draws_goals(scenario.variant) else scenario.task.far_offset
        ]
        shifted: list[dict[str, Any]] = [
            {"shift": shift, "severity": one} for shift in shifts for one in self.env.severity
        ]
        conditions = shifted if self.shifted_only else [{"severity": 1.0}, *shifted]
        cells = [{"goal_offset": offset, **one} for offset in offsets for one in conditions]
        rounds = self.online_rounds if self.learn_online else 0
        self.run_cells(command, out, cells, rounds)


def _can_run(task: Task) -> bool:
    """A missing extra stops the run now, not after the tasks that need none. RoboCasa is no extra."""
    if why := why_missing(task.env_id()):
        if not task.heavy:
            raise InputError(why)
        print(f"Leaving out {task.name}. {why if find_spec('robocasa') else 'RoboCasa is not installed.'}")
    return not why
