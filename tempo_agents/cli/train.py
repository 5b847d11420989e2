import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Literal

from tempo_agents.cli.common import Hardware, default_dataset, default_world_model
from tempo_agents.pretrained.recipes import recipe_for
from tempo_agents.world_models.recipe import FullRecipe, Recipe
from tempo_datasets import EpisodeFile, InputError
from tempo_envs.registry import resolve


def command_for(flags: list[str]) -> type:
    """The two sizes have recipes with different flags."""
    return FullCommand if "--size=full" in flags or ("--size", "full") in pairwise(flags) else Command


@dataclass(frozen=True)
class Shared:
    size: Literal["compact", "full"] = "compact"
    """With full, --help lists the flags of the paper's recipe."""
    task: str | None = None
    """A task's name, or package:Env-v0. By default the data set's task, or tworoom."""
    dataset: Path | None = None
    """A file from `tempo collect`. By default runs/TASK.h5."""
    out: Path | None = None
    """The folder to write. By default runs/OBJECTIVE-TASK-model, with -full and any other seed after TASK."""
    overwrite: bool = False
    """Replace the folder if it holds a model."""
    hardware: Hardware = field(default_factory=Hardware)

    def _dataset(self) -> Path:
        return self.dataset or default_dataset(self.task or "tworoom")

    def _train(self, train: Callable[..., object], recipe: Recipe | FullRecipe, command: str) -> None:
        file, full = EpisodeFile(self._dataset()), self.size == "full"
        task = file.record.get("task", file.path.stem)
        if self.task is not None and resolve(self.task).task.name != task:
            raise InputError(f"{self.dataset} holds episodes of {task}, not of {self.task}.")
        seed = f"-seed{recipe.seed}" if recipe.seed != type(recipe).seed else ""  # seeds train side by side
        out = self.out or default_world_model(task + "-full" * full + seed, recipe.objective)
        self.hardware.limit_threads(self.size)
        device, provenance = self.hardware.device, {"command": command}
        train(file.path, out, recipe, device=device, overwrite=self.overwrite, provenance=provenance)
        flags = ["--task", self.task or task.lower(), "--model", str(out), "--dataset", str(self._dataset())]
        if os.environ.get("RANK", "0") == "0":
            print(f"Wrote {out}. To make an agent of it: tempo fit {shlex.join(flags)}")


@dataclass(frozen=True)
class Command(Shared):
    """Train a compact world model on a data set's train split. A stopped run resumes.

    The recipe's defaults below are the shared ones. Some tasks have their own: see docs/training.md.
    """

    recipe: Recipe = field(default_factory=Recipe)

    def task_defaults(self) -> "Command":
        return Command(recipe=recipe_for(EpisodeFile(self._dataset()).record.get("task", "")))

    def run(self, command: str) -> None:
        from tempo_agents.world_models.training import train_world_model

        self._train(train_world_model, self.recipe, command)


@dataclass(frozen=True)
class FullCommand(Shared):
    """Train the paper's world model on a data set of 224 px frames. A stopped run resumes.

    For several GPUs: torchrun --nproc-per-node gpu -m tempo_agents train --size full
    """

    recipe: FullRecipe = field(default_factory=FullRecipe)

    def run(self, command: str) -> None:
        from tempo_agents.world_models.full_training import train_full_size

        self._train(train_full_size, self.recipe, command)
