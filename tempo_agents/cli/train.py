import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Literal

from tempo_agents.cli.common import Hardware, default_dataset, default_world_model, seed_suffix
from tempo_agents.making.recipes import training_for
from tempo_agents.world_models import CompactConfig, FullConfig
from tempo_agents.world_models.recipe import FullRecipe, PatchRecipe, Recipe
from tempo_datasets import open_dataset
from tempo_envs.task_data import open_for, task_of


def command_for(flags: list[str]) -> type:
    """Each size has a recipe with flags of its own."""
    for size, command in (("full", FullCommand), ("patch", PatchCommand)):
        if f"--size={size}" in flags or ("--size", size) in pairwise(flags):
            return command
    return Command


@dataclass(frozen=True)
class Shared:
    size: Literal["compact", "full", "patch"] = "compact"
    """full is the paper's model, and patch a predictor on a frozen encoder. Each has its own --help."""
    task: str | None = None
    """A task's name, or package:Env-v0. By default the data set's task, or tworoom."""
    dataset: str | None = None
    """A data set in any format. By default runs/TASK.h5."""
    out: Path | None = None
    """The folder to write. By default runs/OBJECTIVE-TASK-model, with the size and any seed after TASK."""
    overwrite: bool = False
    """Replace the folder if it holds a model."""
    hardware: Hardware = field(default_factory=Hardware)

    def _dataset(self) -> str:
        return self.dataset or str(default_dataset(self.task or "tworoom"))

    def _train(
        self,
        train: Callable[..., object],
        recipe: Recipe | FullRecipe | PatchRecipe,
        image_size: int,
        command: str,
    ) -> None:
        data = open_dataset(self._dataset())
        task = task_of(data, self.task)
        data = open_for(
            data, self.task or task, image_size, 1 if self.size == "full" else CompactConfig.action_block
        )
        seed = seed_suffix(recipe.seed, type(recipe).seed)
        name = (task or Path(self._dataset()).stem) + "-full" * (self.size == "full") + seed
        out = self.out or default_world_model(name, getattr(recipe, "objective", self.size))
        self.hardware.limit_threads(self.size)
        device, provenance = self.hardware.device, {"command": command}
        train(data, out, recipe, device=device, overwrite=self.overwrite, provenance=provenance)
        flags = ["--task", self.task or task.lower()] if task else []
        flags += ["--model", str(out), "--dataset", self._dataset()]
        if os.environ.get("RANK", "0") == "0":
            print(f"Wrote {out}. To make an agent of it: tempo fit {shlex.join(flags)}")


@dataclass(frozen=True)
class Command(Shared):
    """Train a compact world model on a data set's train split. A stopped run resumes.

    The recipe's defaults below are the shared ones. Some tasks have their own: see making/recipes.py.
    """

    recipe: Recipe = field(default_factory=Recipe)

    def task_defaults(self) -> "Command":
        return Command(
            recipe=training_for(
                task_of(open_dataset(self._dataset()), self.task) or "", self.recipe.objective
            )
        )

    def run(self, command: str) -> None:
        from tempo_agents.world_models.training.compact import train_world_model

        self._train(train_world_model, self.recipe, self.recipe.model_image_size, command)


@dataclass(frozen=True)
class FullCommand(Shared):
    """Train the paper's world model on a data set of 224 px frames. A stopped run resumes.

    For several GPUs: torchrun --nproc-per-node gpu -m tempo_agents train --size full
    """

    recipe: FullRecipe = field(default_factory=FullRecipe)

    def run(self, command: str) -> None:
        from tempo_agents.world_models.training.full import train_full_size

        size = FullConfig.image_size if self.recipe.encoder == "vit" else CompactConfig.image_size
        self._train(train_full_size, self.recipe, size, command)


@dataclass(frozen=True)
class PatchCommand(Shared):
    """Train a small predictor on a frozen encoder's patch tokens, as DINO-WM does. A stopped run resumes."""

    recipe: PatchRecipe = field(default_factory=PatchRecipe)

    def run(self, command: str) -> None:
        from tempo_agents.world_models.training.patch import train_patch_model

        self._train(train_patch_model, self.recipe, self.recipe.model_image_size, command)
