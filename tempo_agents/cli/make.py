from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import tyro

from tempo_agents.agent import TempoAgent
from tempo_agents.cli import run_command
from tempo_agents.cli.common import (
    RUNS,
    Hardware,
    default_dataset,
    default_world_model,
    seed_suffix,
    task_name,
)
from tempo_agents.experiments.making import Making
from tempo_agents.experiments.online import ROUNDS
from tempo_agents.experiments.reporting.pages import PAGE
from tempo_agents.pretrained.best import BEST
from tempo_agents.pretrained.names import MAKEABLE
from tempo_agents.pretrained.recipes import collection_for, online_rounds_for, prior_steps_for, recipe_for
from tempo_agents.pretrained.storage import read_agent
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.recipe import Recipe
from tempo_datasets import EpisodeFile, InputError
from tempo_datasets.errors import require_between, require_choice, require_whole
from tempo_datasets.files import require_free
from tempo_datasets.views import MINUS
from tempo_envs.registry import resolve


@dataclass(frozen=True)
class Command:
    """Make an agent from nothing: from your recordings, from your env, or a shipped one again.

    For your own, the recipe is chosen from the data, and the folder also gets a verdict and a report.
    A stopped run resumes.
    """

    name: tyro.conf.Positional[str | None] = None
    """A shipped agent, such as lewm/pusht, lewm-idm/cube or best/cube."""
    dataset: str | None = None
    """Your recordings, in any format."""
    task: str | None = None
    """Your env, as package:Env-v0. Without --dataset, its episodes are recorded first."""
    cameras: tuple[str, ...] = ()
    """The data set's cameras that the agent sees. A goal may be an image of the first alone."""
    proprio: tuple[str, ...] = ()
    """Its columns of numbers that the agent also sees, such as observation.state."""
    targets_of: str | None = None
    """The column of positions that its actions are absolute targets of. The agent then learns offsets."""
    minutes: float = 30
    """About the longest that making your own agent may take."""
    seed: int = 0
    """Seeds the training and the search, and for your own agent the episodes too."""
    out: Path | None = None
    """The agent's folder, by default under runs/. A shipped agent's data and world model go there too."""
    overwrite: bool = False
    """Replace the agent's folder if it holds a model."""
    hardware: Hardware = field(default_factory=Hardware)

    def run(self, command: str) -> None:
        require_whole(0, seed=self.seed)
        own = replace(self, name=None, seed=0, out=None, overwrite=False, hardware=Hardware()) != Command()
        if self.name and not own:
            return self._shipped(self.name)
        if self.name or not (self.dataset or self.task):
            raise InputError("Give either a shipped agent's name alone, or else --dataset or --task.")
        require_between(0.1, 7 * 24 * 60, minutes=self.minutes)
        if self.task and ((scenario := resolve(self.task)).variant or scenario.shift):
            raise InputError(f"An agent is made on the plain task, so set --task {task_name(self.task)}.")
        name = Path(self.dataset.partition("#")[0]).stem if self.dataset else task_name(str(self.task))
        out = self.out or RUNS / f"{name}-agent"
        self.hardware.limit_threads()
        making = Making(
            self._dataset(), self.task, out, self.minutes, self.seed, self.hardware.device, command
        )
        print(making.run(self.overwrite), end="\n\n")
        print(f'Wrote {out}. Open {out / PAGE}, and load it with TempoAgent.from_pretrained("{out}").')

    def _dataset(self) -> str | None:
        columns = [*self.cameras[1:], *self.proprio, *[f"{MINUS}{self.targets_of}"] * bool(self.targets_of)]
        if not (columns or self.cameras):
            return self.dataset
        if not self.dataset or self.task or "#" in self.dataset:
            raise InputError("--cameras, --proprio and --targets-of take --dataset, with no # and no --task.")
        return f"{self.dataset}#{','.join([*(self.cameras[:1] or ['']), *columns])}"

    def _shipped(self, wanted: str) -> None:
        require_choice("model", wanted, MAKEABLE)
        best = BEST.get(wanted)
        objective, task = (best.weights if best else wanted).split("/")
        name = resolve(task).task.name
        seeded = seed_suffix(self.seed)  # seeds share the data
        collection, model = collection_for(name, objective), default_world_model(task + seeded, objective)
        dataset = (
            default_dataset(task) if collection == collection_for(name) else RUNS / f"{objective}-{task}.h5"
        )
        out = self.out or RUNS / (wanted.replace("/", "-") + seeded)
        require_free(out, self.overwrite, MODEL_FOLDER)
        shared = ["--dataset", str(dataset)] * (dataset != default_dataset(task))
        for flag, value in asdict(self.hardware).items():
            shared += [f"--{flag}", str(value)] if value != getattr(Hardware, flag) else []
        shared += ["--seed", str(self.seed)] * bool(self.seed)
        flags = ["--task", task, *shared]

        if not dataset.exists():
            sizes = ["--episodes", str(collection.episodes), "--detour-share", str(collection.detour_share)]
            run_command(["collect", "--task", task, *sizes, "--out", str(dataset)])
        data = EpisodeFile(dataset).describe()
        _require_made_with(dataset, data, {"task": name, **asdict(collection)})
        if not model.exists():
            run_command(["train", *flags, "--objective", objective])
        training = {"data": data, **asdict(recipe_for(name, objective)), "seed": self.seed}
        _require_made_with(model, _training_of(model), training)
        flags += ["--online-rounds", str(online_rounds_for(name, ROUNDS, objective))]
        flags += ["--prior-steps", str(steps)] if (steps := prior_steps_for(name, objective)) else []
        flags, last = [*flags, "--model", str(model)], [*["--overwrite"] * self.overwrite, "--out", str(out)]
        if best and best.distilled:
            if not (teacher := RUNS / f"{objective}-{task}{seeded}-teacher").exists():
                run_command(["fit", *flags, "--out", str(teacher)])
            _require_made_with(teacher, _training_of(teacher), training)
            run_command(["distil", *shared, "--model", str(teacher), *last])
        else:
            run_command(["fit", *flags, *last])
        if best:
            agent = TempoAgent.from_pretrained(out, **best.settings)
            agent.save_pretrained(out, overwrite=True)


def _training_of(folder: Path) -> dict[str, Any]:
    """A record from before a setting existed has that setting's default."""
    return {**asdict(Recipe()), **read_agent(folder).provenance.get("train", {})}


def _require_made_with(path: Path, record: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    if differing := [name for name, value in wanted.items() if record.get(name) != value]:
        raise InputError(f"{path} was made with other {', '.join(differing)}. Move it, to have it made anew.")
