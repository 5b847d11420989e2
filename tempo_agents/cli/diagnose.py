from dataclasses import dataclass, field
from pathlib import Path

from tempo_agents.agent import TempoAgent
from tempo_agents.cli.common import Hardware, list_written, metric_named, next_run, task_name, workers_for
from tempo_agents.experiments.arms import import_arm
from tempo_agents.experiments.diagnostics.diagnosis import FOLDER, NOT_PROBED, Probing, diagnose
from tempo_agents.experiments.diagnostics.readings import as_text
from tempo_agents.planning.settings import SearchSettings
from tempo_agents.pretrained.sources import has_metric, is_foreign, size_at
from tempo_datasets import InputError
from tempo_datasets.files import require_free


@dataclass(frozen=True)
class Command:
    """Will TEMPO help this model? Probes of its distance, predictor and plans. A stopped run resumes."""

    task: str | None = None
    """A name, an ID or package:Env-v0. By default the model's, or tworoom."""
    model: str | None = None
    """An agent's name or folder. By default lewm/TASK."""
    size: str = "compact"
    """compact, or full for a name's published weights."""
    metric: str | None = None
    """package:factory, for an agent that was saved with a distance of your own."""
    dataset: str | None = None
    """The episodes to probe, in any format. By default the task's expert is simulated."""
    arm: str | None = None
    """Probe the TempoAgent that name=package:factory makes. The factory may take task and agent."""
    workers: int | None = None
    """Processes for the simulators. By default 1, and on MuJoCo tasks one a core, at most 4."""
    out: Path | None = None
    """The folder to write. By default a new one under runs/."""
    overwrite: bool = False
    """Replace the folder if it holds a diagnosis."""
    probing: Probing = field(default_factory=Probing)
    planner: SearchSettings = field(default_factory=SearchSettings)
    hardware: Hardware = field(default_factory=Hardware)

    def run(self, command: str) -> None:
        out, model = (
            self.out or next_run("diagnose"),
            self.model or f"lewm/{task_name(self.task or 'tworoom')}",
        )
        require_free(out, self.overwrite, FOLDER)
        self.hardware.limit_threads(size_at(model, self.size))
        agent = TempoAgent.from_pretrained(
            model,
            size=self.size,
            task=self.task if is_foreign(Path(model)) else None,
            dataset=None if has_metric(model, self.size) else self.dataset,
            metric=metric_named(self.metric),
            device=self.hardware.device,
            **self.planner.plain(),
        )
        task = self.task or agent.provenance.get("task")
        if self.arm:
            name, made = import_arm(self.arm, task=task and task_name(task), agent=agent)
            if not isinstance(made, TempoAgent):
                raise InputError(f"{NOT_PROBED}, and arm {name!r} is none.")
            agent = made
        workers = workers_for(task, self.workers) if task else 1
        record = diagnose(
            agent,
            task,
            self.dataset,
            self.probing,
            out=out,
            overwrite=self.overwrite,
            workers=workers,
            command=command,
        )
        print(as_text(record), end="\n\n")
        list_written(out)
