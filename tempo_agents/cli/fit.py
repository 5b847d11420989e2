import shlex
from dataclasses import dataclass, field
from pathlib import Path

from tempo_agents.cli.common import (
    RUNS,
    Hardware,
    default_dataset,
    default_world_model,
    metric_named,
    task_name,
)
from tempo_agents.making.recipes import recipe_for
from tempo_agents.making.rounds import fit_agent
from tempo_agents.making.schedule import Schedule
from tempo_agents.metric import MetricSettings
from tempo_agents.metric.registry import PAPERS
from tempo_agents.planning.settings import SearchSettings
from tempo_agents.pretrained.sources import size_at, task_at
from tempo_agents.world_models import PatchConfig, PatchWorldModel, WorldModel
from tempo_agents.world_models.registry import fits_itself
from tempo_datasets import InputError, open_dataset
from tempo_envs.registry import resolve
from tempo_envs.task_data import task_of


@dataclass(frozen=True)
class Command:
    """Fit a distance and an action prior to a world model, which makes an agent. A stopped run resumes.

    The schedule's defaults below are the paper's. Some tasks have fewer rounds: see making/recipes.py.
    """

    task: str | None = None
    """A task's name, or package:Env-v0. By default the model's or the data set's, or tworoom."""
    model: str | None = None
    """A folder from `tempo train`, or an agent's name or folder. By default runs/lewm-TASK-model, and at full
    size lewm/TASK."""
    size: str = "compact"
    """full, for the published weights of a name such as lewm/pusht."""
    encoder: str | None = None
    """A frozen encoder in place of --model, such as facebook/dinov2-small. The data then needs no actions."""
    encoder_image_size: int = PatchConfig.image_size
    """The side that frames are resized to for --encoder."""
    dataset: str | None = None
    """A data set in any format. By default runs/TASK.h5, and at full size simulated episodes."""
    out: Path | None = None
    """The folder to write. By default runs/NAME for the model NAME-model, and otherwise runs/NAME-fit."""
    overwrite: bool = False
    """Replace the folder if it holds a model."""
    metric: str = PAPERS
    """The distance: temporal (the paper's F_phi), quasimetric, bootstrapped, or your package:factory."""
    distance: MetricSettings = field(default_factory=MetricSettings)
    schedule: Schedule = field(default_factory=Schedule)
    planner: SearchSettings = field(default_factory=SearchSettings)
    hardware: Hardware = field(default_factory=Hardware)

    def task_defaults(self) -> "Command":
        if fits_itself(size_at(self.model, self.size)) or (task := self._task()) is None:
            return Command()
        return Command(
            schedule=Schedule(online_rounds=recipe_for(resolve(task).task.name).schedule.online_rounds)
        )

    def run(self, command: str) -> None:
        size, task = "patch" if self.encoder else size_at(self.model, self.size), self._task()
        self.hardware.limit_threads(size)
        model, name = self._encoder_alone(self.encoder) if self.encoder else self._model(task, size)
        out = self.out or RUNS / (name.removesuffix("-model") if name.endswith("-model") else f"{name}-fit")
        if not (self.dataset or task):
            raise InputError(f"{self.model} is of no known task. Give --dataset or --task.")
        fit_agent(
            model,
            self.dataset or (default_dataset(task) if task and not fits_itself(size) else None),
            task,
            out,
            self.schedule,
            self.planner,
            size=self.size,
            device=self.hardware.device,
            overwrite=self.overwrite,
            provenance={"command": command},
            metric=metric_named(self.metric),
            metric_settings=self.distance,
        )
        if task and not self.encoder:
            following = ["evaluate", "--task", self.task or task.lower(), "--model", str(out)]
        else:
            following = ["diagnose", "--model", str(out), "--dataset", str(self.dataset)]
        following += ["--metric", self.metric] * (":" in self.metric)
        print(f"Wrote {out}. Try `tempo {shlex.join(following)}`.")

    def _task(self) -> str | None:
        """None for data that we cannot simulate."""
        if task := self.task or task_at(self.model):
            return task
        if self.dataset:
            return task_of(open_dataset(self.dataset), None)
        return None if self.encoder else "tworoom"

    def _model(self, task: str | None, size: str) -> tuple[str, str]:
        if self.model:
            return self.model, Path(self.model).name
        name = task_name(task) if task else Path(self.dataset or "").stem
        model = f"lewm/{name}" if fits_itself(size) else str(default_world_model(name, "lewm"))
        if not fits_itself(size) and not Path(model).exists():
            raise InputError(
                f"There is no world model at {model}. Run `tempo train`, or give --model or --encoder."
            )
        return model, Path(model).name

    def _encoder_alone(self, encoder: str) -> tuple[WorldModel, str]:
        if self.model or self.size != Command.size or not self.dataset:
            raise InputError("--encoder takes --dataset, and neither --model nor --size.")
        model = PatchWorldModel(PatchConfig.of(encoder, image_size=self.encoder_image_size))
        return model, Path(self.dataset).stem
