import json
import platform
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import torch

from tempo_agents.cli.common import Hardware, next_run
from tempo_agents.devices import pick_device
from tempo_agents.experiments.benchmarks import control, loader, planning, routes, scaling
from tempo_agents.experiments.benchmarks.measures import Row, markdown
from tempo_agents.experiments.benchmarks.planners import Problem, randomised
from tempo_agents.planning.settings import Settings
from tempo_agents.pretrained.sources import read_source
from tempo_agents.world_models import FullConfig, FullWorldModel
from tempo_datasets import EpisodeFile, InputError
from tempo_datasets.errors import require_whole
from tempo_datasets.files import is_whole, require_free, resumable, write_json
from tempo_datasets.streaming import ClipStream
from tempo_envs.collection import Collection, collect

FORMAT, FORMAT_VERSION = "tempo-agents benchmark", 1
Part = Literal["plans", "steps", "cost", "envs", "loader", "graphs", "steering", "scaling", "control"]


@dataclass(frozen=True)
class Command:
    """Time the full-size planner and the loader beside stable-worldmodel's. A stopped run resumes."""

    parts: tuple[Part, ...] = ("plans", "cost", "envs", "loader")
    """Whole plans; TEMPO's cost over the flat one; many envs at one iteration; shuffled reads. On request:
    env steps with the action prior; building route graphs; steering by them; ten times the usual data;
    the Controller in real time."""
    model: str | None = None
    """A full-size model's name or path. By default random weights of the published shapes."""
    envs: tuple[int, ...] = (1, 4)
    """How many envs plan at once."""
    many_envs: tuple[int, ...] = (5, 50, 500)
    """The same for the part `envs`."""
    samples: int = Settings.samples
    """CEM's candidates in each iteration. A tenth are elites."""
    iterations: int = Settings.iterations
    """CEM's iterations."""
    bf16: bool = False
    """Let our planners predict in bfloat16. The cost error is still that of float32."""
    repeats: int = 1
    """Plans and reads are timed this often, in turns, and the median is kept."""
    windows: int = 100
    """How many evaluation windows the part `control` runs, at about 3 s each."""
    first_window: int = 0
    """The index of the first of them."""
    dataset: Path | None = None
    """A file of `tempo collect` to read. By default 100 new Push-T episodes at 224 px, at strides 1 and 5."""
    out: Path | None = None
    """The JSON file to write. By default a new one under runs/."""
    overwrite: bool = False
    """Replace the file if it exists."""
    hardware: Hardware = field(default_factory=Hardware)

    def run(self, command: str) -> None:
        require_whole(0, first_window=self.first_window)
        require_whole(
            1, windows=self.windows, repeats=self.repeats, envs=min(self.envs + self.many_envs, default=1)
        )
        if not (self.envs and self.many_envs):
            raise InputError("--envs and --many-envs each need at least one number.")
        require_whole(20, samples=self.samples)
        settings = Settings(
            samples=self.samples, iterations=self.iterations, elites=self.samples // 10, bf16=self.bf16
        )
        out, file = (
            self.out or next_run("benchmark", ".json"),
            EpisodeFile(self.dataset) if self.dataset else None,
        )
        require_free(out, self.overwrite)
        if file:
            ClipStream(file, 1, file.frame_shape[0])  # fail now, not after the plans
        self.hardware.limit_threads("full")
        problem = Problem(self._model(), pick_device(self.hardware.device))
        tables = {
            "plans": planning.time_plans(problem, settings, self.envs, self.repeats),
            "steps": planning.time_steps(problem, settings, self.repeats),
            "cost": planning.time_cost(problem, settings),
            "envs": planning.time_many_envs(problem, settings, self.many_envs),
            "loader": self._loaders(file),
            "graphs": routes.time_graphs(),
            "steering": routes.time_steering(settings, problem.device),
            "scaling": scaling.time_scaling(torch.get_num_threads()),
            "control": control.time_control(
                range(self.first_window, self.first_window + self.windows), problem.device
            ),
        }
        record: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION, "command": command}
        record["machine"] = {
            "platform": platform.platform(),
            "device": torch.cuda.get_device_name() if problem.device.type == "cuda" else str(problem.device),
            "threads": torch.get_num_threads(),
            **{name: version(name) for name in ("tempo-agents", "torch", "stable-worldmodel")},
        }
        with resumable(out, record) as work:
            for part in self.parts:
                if not is_whole(kept := work / f"{part}.json"):
                    write_json(kept, list(tables[part]))
                record[part] = json.loads(kept.read_bytes())
                print(markdown(record[part]), end="\n\n")
            write_json(out, record)
        print(f"Wrote {out}.")

    def _model(self) -> FullWorldModel:
        if self.model is None:
            torch.manual_seed(0)
            return randomised(FullWorldModel(FullConfig(action_dim=2)))
        model: Any = read_source(self.model, "full", None, False).world_model
        if getattr(model.config, "encoder", None) != "vit":
            raise InputError(f"{self.model} has no ViT, which stable-worldmodel's LeWM needs.")
        axes = model.config.action_dim
        model.set_scaler([0.0] * axes, [1.0] * axes)
        return model

    def _loaders(self, file: EpisodeFile | None) -> Iterator[Row]:
        if file:
            yield from loader.time_loaders(file, self.repeats)
            return
        for stride in (1, 5):
            with tempfile.TemporaryDirectory() as folder:
                made = collect("pusht", Path(folder, "pusht.h5"), Collection(100, 224, stride), workers=1)
                yield from loader.time_loaders(made, self.repeats)
