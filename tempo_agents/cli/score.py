from dataclasses import dataclass, field
from pathlib import Path

from tempo_agents.agent import TempoAgent
from tempo_agents.cli.common import Hardware, list_written, metric_named, next_run
from tempo_agents.experiments.offline import METHOD, SCORE_FOLDER, score_offline, score_table, write_score
from tempo_agents.experiments.tables import format_table
from tempo_agents.making.loading import opened_for
from tempo_datasets.files import atomic, require_free
from tempo_envs.registry import BUILT_IN


@dataclass(frozen=True)
class Command:
    """Score an agent on held-out recordings, with no simulator."""

    model: str
    """An agent's name or folder."""
    dataset: str
    """A data set in any format, with the same columns after its # as the agent was trained on."""
    metric: str | None = None
    """package:factory, for an agent that was saved with a distance of your own."""
    windows: int = 100
    """How many pairs of a start and a goal are cut from the held-out episodes."""
    out: Path | None = None
    """The folder to write. By default a new one under runs/."""
    overwrite: bool = False
    """Replace the folder if it holds a score."""
    hardware: Hardware = field(default_factory=Hardware)

    def run(self, command: str) -> None:
        require_free(out := self.out or next_run("score"), self.overwrite, SCORE_FOLDER)
        agent = TempoAgent.from_pretrained(
            self.model, device=self.hardware.device, metric=metric_named(self.metric)
        )
        self.hardware.limit_threads(agent.size)
        task = agent.provenance.get("task")
        data = opened_for(agent.world_model, self.dataset, task if task in BUILT_IN else None)
        score = score_offline(agent, data, self.windows)
        with atomic(out, overwrite=self.overwrite, folder=SCORE_FOLDER) as draft:
            write_score(score, draft, command)
        print(format_table(score_table(score)), METHOD, sep="\n", end="\n\n")
        list_written(out)
