from dataclasses import dataclass, field
from pathlib import Path

from tempo_agents.cli.common import RUNS, Hardware, default_dataset, default_world_model, task_name
from tempo_agents.experiments.fit import Schedule, fit_agent
from tempo_agents.planning.settings import SearchSettings
from tempo_datasets import InputError


@dataclass(frozen=True)
class Command:
    """Fit F_phi to a frozen world model, offline and then in online rounds. A stopped run resumes."""

    task: str = "tworoom"
    """A task's name, or package:Env-v0."""
    model: str | None = None
    """A folder from `tempo train`, or an agent's name or folder. By default runs/lewm-TASK-model."""
    dataset: Path | None = None
    """A file from `tempo collect`. By default runs/TASK.h5."""
    out: Path | None = None
    """The folder to write. By default runs/NAME for the model NAME-model, and otherwise runs/NAME-fit."""
    overwrite: bool = False
    """Replace the folder if it holds a model."""
    schedule: Schedule = field(default_factory=Schedule)
    planner: SearchSettings = field(default_factory=SearchSettings)
    hardware: Hardware = field(default_factory=Hardware)

    def run(self, command: str) -> None:
        model = self.model or str(default_world_model(task_name(self.task), "lewm"))
        if self.model is None and not Path(model).exists():
            raise InputError(f"There is no world model at {model}. Run `tempo train`, or give --model.")
        name = Path(model).name
        out = self.out or RUNS / (name.removesuffix("-model") if name.endswith("-model") else f"{name}-fit")
        self.hardware.limit_threads()
        fit_agent(
            model,
            self.dataset or default_dataset(self.task),
            self.task,
            out,
            self.schedule,
            self.planner,
            device=self.hardware.device,
            overwrite=self.overwrite,
            provenance={"command": command},
        )
        print(f"Wrote {out}. Try `tempo evaluate --task {self.task} --model {out}`.")
