from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import tyro

from tempo_agents.cli import run_command
from tempo_agents.cli.common import RUNS, Hardware, default_dataset, default_world_model
from tempo_agents.pretrained.names import MAKEABLE
from tempo_agents.pretrained.recipes import collection_for, recipe_for
from tempo_agents.pretrained.storage import read_agent
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_datasets import EpisodeFile, InputError
from tempo_datasets.errors import require_choice
from tempo_datasets.files import require_free
from tempo_envs.registry import resolve


@dataclass(frozen=True)
class Command:
    """Make an agent from nothing: collect, train and fit. A stopped run resumes."""

    name: tyro.conf.Positional[str]
    """Such as lewm/pusht."""
    out: Path | None = None
    """The agent's folder. By default runs/OBJECTIVE-TASK. The data and the world model go under runs/."""
    overwrite: bool = False
    """Replace the agent's folder if it holds a model."""
    hardware: Hardware = field(default_factory=Hardware)

    def run(self, command: str) -> None:
        require_choice("model", self.name, MAKEABLE)
        objective, task = self.name.split("/")
        dataset, model = default_dataset(task), default_world_model(task, objective)
        out = self.out or RUNS / f"{objective}-{task}"
        require_free(out, self.overwrite, MODEL_FOLDER)
        flags = ["--task", task]
        for flag, value in asdict(self.hardware).items():
            flags += [f"--{flag}", str(value)] if value != getattr(Hardware, flag) else []

        if not dataset.exists():
            run_command(["collect", "--task", task])
        data, name = EpisodeFile(dataset).describe(), resolve(task).task.name
        _require_made_with(dataset, data, {"task": name, **asdict(collection_for(name))})
        if not model.exists():
            run_command(["train", *flags, "--objective", objective])
        recipe = asdict(recipe_for(name, objective))
        _require_made_with(model, read_agent(model).provenance.get("train", {}), {"data": data, **recipe})
        flags += ["--overwrite"] if self.overwrite else []
        run_command(["fit", *flags, "--model", str(model), "--out", str(out)])


def _require_made_with(path: Path, record: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    if differing := [name for name, value in wanted.items() if record.get(name) != value]:
        raise InputError(f"{path} was made with other {', '.join(differing)}. Move it, to have it made anew.")
