from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import tyro

from tempo_agents.agent import TempoAgent
from tempo_agents.cli import run_command
from tempo_agents.cli.common import RUNS, Hardware, default_dataset, default_world_model
from tempo_agents.experiments.online import ROUNDS
from tempo_agents.pretrained.best import BEST
from tempo_agents.pretrained.names import MAKEABLE
from tempo_agents.pretrained.recipes import PRIOR_STEPS, collection_for, online_rounds_for, recipe_for
from tempo_agents.pretrained.storage import read_agent
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.recipe import Recipe
from tempo_datasets import EpisodeFile, InputError
from tempo_datasets.errors import require_choice
from tempo_datasets.files import require_free
from tempo_envs.registry import resolve


@dataclass(frozen=True)
class Command:
    """Make an agent from nothing: collect, train and fit. A stopped run resumes."""

    name: tyro.conf.Positional[str]
    """Such as lewm/pusht, lewm-idm/cube or best/cube."""
    out: Path | None = None
    """The agent's folder. By default runs/OBJECTIVE-TASK. The data and the world model go under runs/."""
    overwrite: bool = False
    """Replace the agent's folder if it holds a model."""
    hardware: Hardware = field(default_factory=Hardware)

    def run(self, command: str) -> None:
        require_choice("model", self.name, MAKEABLE)
        best = BEST.get(self.name)
        objective, task = (best.weights if best else self.name).split("/")
        name = resolve(task).task.name
        collection, model = collection_for(name, objective), default_world_model(task, objective)
        dataset = (
            default_dataset(task) if collection == collection_for(name) else RUNS / f"{objective}-{task}.h5"
        )
        out = self.out or RUNS / self.name.replace("/", "-")
        require_free(out, self.overwrite, MODEL_FOLDER)
        flags = ["--task", task]
        for flag, value in asdict(self.hardware).items():
            flags += [f"--{flag}", str(value)] if value != getattr(Hardware, flag) else []
        flags += ["--dataset", str(dataset)] * (dataset != default_dataset(task))

        if not dataset.exists():
            sizes = ["--episodes", str(collection.episodes), "--detour-share", str(collection.detour_share)]
            run_command(["collect", "--task", task, *sizes, "--out", str(dataset)])
        data = EpisodeFile(dataset).describe()
        _require_made_with(dataset, data, {"task": name, **asdict(collection)})
        if not model.exists():
            run_command(["train", *flags, "--objective", objective])
        # A record from before a setting existed has that setting's default.
        record = {**asdict(Recipe()), **read_agent(model).provenance.get("train", {})}
        _require_made_with(model, record, {"data": data, **asdict(recipe_for(name, objective))})
        flags += ["--online-rounds", str(online_rounds_for(name, ROUNDS, objective))]
        flags += ["--prior-steps", str(steps)] if (steps := PRIOR_STEPS.get(name)) else []
        run_command(
            ["fit", *flags, *["--overwrite"] * self.overwrite, "--model", str(model), "--out", str(out)]
        )
        if best:
            agent = TempoAgent.from_pretrained(out, **best.settings)
            agent.save_pretrained(out, overwrite=True)


def _require_made_with(path: Path, record: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    if differing := [name for name, value in wanted.items() if record.get(name) != value]:
        raise InputError(f"{path} was made with other {', '.join(differing)}. Move it, to have it made anew.")
