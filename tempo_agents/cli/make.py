from dataclasses import dataclass, field
from pathlib import Path

import tyro

from tempo_agents.cli.common import RUNS, Hardware, seed_suffix, task_name
from tempo_agents.experiments.reporting.pages import PAGE
from tempo_agents.inputs import read_image
from tempo_agents.making.pipeline import Making
from tempo_agents.making.recipes import RECIPES
from tempo_agents.parts import HOLDS
from tempo_datasets import InputError
from tempo_datasets.errors import require_between, require_choice, require_whole
from tempo_datasets.views import MINUS
from tempo_envs.registry import resolve


@dataclass(frozen=True)
class Command:
    """Make an agent from nothing: from your recordings, from your env, or a shipped one again.

    For your own, the settings are chosen from the data. The folder also gets a verdict and a report.
    A stopped run resumes.
    """

    name: tyro.conf.Positional[str | None] = None
    """A shipped agent, such as lewm/pusht, lewm-idm/cube or best/cube."""
    dataset: str | None = None
    """Your recordings, in any format. With a name, they take the place of the episodes that it records."""
    task: str | None = None
    """Your env, as package:Env-v0. Without --dataset, its episodes are recorded first."""
    cameras: tuple[str, ...] = ()
    """The data set's cameras that the agent sees. A goal may be an image of the first alone."""
    proprio: tuple[str, ...] = ()
    """Its columns of numbers that the agent also sees, such as observation.state."""
    targets_of: str | None = None
    """The column of positions that its actions are absolute targets of. The agent then learns offsets."""
    hold: str | None = None
    """How your robot is held still: zero, for velocities, or repeat, for absolute targets."""
    goal: tuple[Path, ...] = ()
    """Pictures of the finished state, which the agent is saved with."""
    minutes: float = 30
    """About the longest that making your own agent may take."""
    seed: int = 0
    """Seeds the training and the search, and for your own agent the episodes too."""
    out: Path | None = None
    """The agent's folder, by default under runs/. A shipped agent's data goes there too."""
    overwrite: bool = False
    """Replace the agent's folder if it holds a model."""
    hardware: Hardware = field(default_factory=Hardware)

    def run(self, command: str) -> None:
        require_whole(0, seed=self.seed)
        require_between(0.1, 7 * 24 * 60, minutes=self.minutes)
        if self.hold:
            require_choice("hold", self.hold, HOLDS)
        for path in self.goal:  # now, and not after the training
            read_image(path)
        if self.name:
            require_choice("model", self.name, RECIPES)
            if self.task or self.minutes != Command.minutes:
                raise InputError(
                    f"The recipe of {self.name} sets its task and its length. Leave out those flags."
                )
            name = self.name.replace("/", "-") + seed_suffix(self.seed)
        elif self.dataset or self.task:
            if self.task and ((scenario := resolve(self.task)).variant or scenario.shift):
                raise InputError(f"An agent is made on the plain task, so set --task {task_name(self.task)}.")
            name = Path(self.dataset.partition("#")[0]).stem if self.dataset else task_name(str(self.task))
            name += "-agent"
        else:
            raise InputError("Give a shipped agent's name, --dataset or --task.")
        self.hardware.limit_threads()
        out, source = self.out or RUNS / name, (self.name, self._dataset(), self.task)
        making = Making(
            out, command, *source, self.minutes, self.seed, self.hardware.device, self.goal, self.hold, RUNS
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
