import shlex
from dataclasses import dataclass, field
from pathlib import Path

from tempo_agents.cli.common import Hardware, default_dataset, default_world_model
from tempo_agents.pretrained.recipes import recipe_for
from tempo_agents.world_models.recipe import Recipe
from tempo_datasets import EpisodeFile, InputError
from tempo_envs.registry import resolve


@dataclass(frozen=True)
class Command:
    """Train a compact world model on a data set's train split. A stopped run resumes.

    The recipe's defaults below are the shared ones. Some tasks have their own: see docs/training.md.
    """

    task: str | None = None
    """A task's name, or package:Env-v0. By default the data set's task, or tworoom."""
    dataset: Path | None = None
    """A file from `tempo collect`. By default runs/TASK.h5."""
    out: Path | None = None
    """The folder to write. By default runs/OBJECTIVE-TASK-model."""
    overwrite: bool = False
    """Replace the folder if it holds a model."""
    recipe: Recipe = field(default_factory=Recipe)
    hardware: Hardware = field(default_factory=Hardware)

    def task_defaults(self) -> "Command":
        return Command(recipe=recipe_for(EpisodeFile(self._dataset()).record.get("task", "")))

    def _dataset(self) -> Path:
        return self.dataset or default_dataset(self.task or "tworoom")

    def run(self, command: str) -> None:
        file = EpisodeFile(self._dataset())
        task = file.record.get("task", file.path.stem)
        if self.task is not None and resolve(self.task).task.name != task:
            raise InputError(f"{self.dataset} holds episodes of {task}, not of {self.task}.")
        out = self.out or default_world_model(task, self.recipe.objective)
        self.hardware.limit_threads()

        from tempo_agents.world_models.training import train_world_model

        train_world_model(
            file.path,
            out,
            self.recipe,
            device=self.hardware.device,
            overwrite=self.overwrite,
            provenance={"command": command},
        )
        flags = ["--task", self.task or task.lower(), "--model", str(out), "--dataset", str(self._dataset())]
        print(f"Wrote {out}. To make an agent of it: tempo fit {shlex.join(flags)}")
