from dataclasses import dataclass

from tempo_agents.cli import evaluate
from tempo_agents.cli.common import next_run
from tempo_agents.experiments.online import ROUNDS
from tempo_datasets import InputError
from tempo_datasets.errors import require_whole
from tempo_envs.registry import resolve


@dataclass(frozen=True)
class Command(evaluate.Command):
    """Run every arm on the same windows, clean and under test-time shifts. A stopped run resumes."""

    windows: int = 50
    """How many windows each arm runs in each condition."""
    shift: tuple[str, ...] = ()
    """One or several, such as blur or colour_jitter. By default all that the task has."""
    learn_online: bool = False
    """Let F_phi learn under each shift, on train windows, before it is scored. By default it is fixed."""
    online_rounds: int = ROUNDS
    """The rounds of 50 episodes that --learn-online runs."""

    def run(self, command: str) -> None:
        scenario = resolve(self.task)
        if scenario.shift is not None:
            raise InputError(f"{self.task} is shifted already. Name the plain task, and use --shift.")
        require_whole(1, online_rounds=self.online_rounds)
        if self.online_rounds != ROUNDS and not self.learn_online:
            raise InputError("--online-rounds has no effect without --learn-online. Add that flag.")
        shifts = [scenario.task.shift_named(shift) for shift in self.shift or scenario.task.shifts]
        offsets = self.offset or [None if scenario.variant else 75]
        cells = [{"goal_offset": offset, "shift": shift} for offset in offsets for shift in (None, *shifts)]
        rounds = self.online_rounds if self.learn_online else 0
        self.run_cells(command, self.out or next_run("shifts"), cells, rounds)
