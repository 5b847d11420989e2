from dataclasses import dataclass, field
from pathlib import Path

from tempo_agents.cli.common import RUNS, Hardware, default_dataset
from tempo_agents.making.distil import distil_agent
from tempo_agents.making.recipes import RECIPES
from tempo_agents.pretrained.names import locate
from tempo_agents.pretrained.sources import task_at
from tempo_agents.world_models.recipe import Distillation
from tempo_datasets import InputError


@dataclass(frozen=True)
class Command:
    """Give a compact agent an encoder that holds up under blur and changes of colour. A stopped run resumes.

    The new encoder learns to give the old one's latents from augmented frames, so the other parts stay.
    Some tasks have other defaults than those below: see making/recipes.py.
    """

    model: str = "lewm/tworoom"
    """An agent's name or folder."""
    dataset: str | None = None
    """A data set in any format. By default runs/TASK.h5."""
    out: Path | None = None
    """The folder to write. By default runs/NAME-distilled."""
    overwrite: bool = False
    """Replace the folder if it holds a model."""
    recipe: Distillation = field(default_factory=Distillation)
    hardware: Hardware = field(default_factory=Hardware)

    def task_defaults(self) -> "Command":
        best = RECIPES.get(f"best/{(task_at(self.model) or '').lower()}")
        return Command(recipe=(best and best.distillation) or Distillation())

    def run(self, command: str) -> None:
        folder, task = locate(self.model, "compact"), task_at(self.model)
        if not (dataset := self.dataset or (task and default_dataset(task))):
            raise InputError(f"{self.model} is of no known task. Give --dataset.")
        out = self.out or RUNS / f"{folder.resolve().name}-distilled"
        self.hardware.limit_threads()
        distil_agent(
            self.model,
            dataset,
            out,
            self.recipe,
            device=self.hardware.device,
            overwrite=self.overwrite,
            provenance={"command": command},
        )
        print(f"Wrote {out}.")
