from dataclasses import dataclass, field
from pathlib import Path

from tempo_agents.cli.common import RUNS, Hardware, default_dataset, default_world_model, task_name
from tempo_agents.experiments.fit import Schedule, fit_agent
from tempo_agents.experiments.online import ROUNDS
from tempo_agents.planning.settings import SearchSettings
from tempo_agents.pretrained.recipes import online_rounds_for
from tempo_agents.pretrained.sources import size_at
from tempo_datasets import InputError
from tempo_envs.registry import resolve


@dataclass(frozen=True)
class Command:
    """Fit F_phi to a frozen world model, offline and then in online rounds. A stopped run resumes.

    The schedule's defaults below are the paper's. Some tasks have fewer rounds: see docs/training.md.
    """

    task: str = "tworoom"
    """A task's name, or package:Env-v0."""
    model: str | None = None
    """A folder from `tempo train`, or an agent's name or folder. By default runs/lewm-TASK-model, and at full
    size lewm/TASK."""
    size: str = "compact"
    """full, for the published weights of a name such as lewm/pusht."""
    dataset: Path | None = None
    """A file from `tempo collect`. By default runs/TASK.h5, and at full size simulated episodes."""
    out: Path | None = None
    """The folder to write. By default runs/NAME for the model NAME-model, and otherwise runs/NAME-fit."""
    overwrite: bool = False
    """Replace the folder if it holds a model."""
    schedule: Schedule = field(default_factory=Schedule)
    planner: SearchSettings = field(default_factory=SearchSettings)
    hardware: Hardware = field(default_factory=Hardware)

    def task_defaults(self) -> "Command":
        if size_at(self.model, self.size) == "full":
            return Command()
        return Command(
            schedule=Schedule(online_rounds=online_rounds_for(resolve(self.task).task.name, ROUNDS))
        )

    def run(self, command: str) -> None:
        size = size_at(self.model, self.size)
        task, full = task_name(self.task), size == "full"
        model = self.model or (f"lewm/{task}" if full else str(default_world_model(task, "lewm")))
        if self.model is None and not full and not Path(model).exists():
            raise InputError(f"There is no world model at {model}. Run `tempo train`, or give --model.")
        name = Path(model).name
        out = self.out or RUNS / (name.removesuffix("-model") if name.endswith("-model") else f"{name}-fit")
        self.hardware.limit_threads(size)
        fit_agent(
            model,
            self.dataset or (None if full else default_dataset(self.task)),
            self.task,
            out,
            self.schedule,
            self.planner,
            size=self.size,
            device=self.hardware.device,
            overwrite=self.overwrite,
            provenance={"command": command},
        )
        print(f"Wrote {out}. Try `tempo evaluate --task {self.task} --model {out}`.")
