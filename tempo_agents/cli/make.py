from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from tempo_agents.cli.common import RUNS, Hardware, seed_suffix, task_name
from tempo_agents.experiments.reporting.pages import PAGE
from tempo_agents.inputs import read_image
from tempo_agents.making.pipeline import Making
from tempo_agents.making.practice import FEWEST_EPISODES, MOST_EPISODES
from tempo_agents.making.recipes import RECIPES
from tempo_agents.parts import HOLDS
from tempo_datasets import InputError
from tempo_datasets.errors import require_between, require_choice, require_whole
from tempo_datasets.views import MINUS
from tempo_envs.registry import resolve


@dataclass(frozen=True)
class Command:
    """Make an agent: from your recordings, from your env, from an earlier agent, or a shipped one again.

    For your own, the settings are chosen from the data. The folder also gets a verdict and a report.
    A stopped run resumes.
    """

    name: tyro.conf.Positional[str | None] = None
    """A shipped agent, such as lewm/pusht, lewm-idm/cube or best/cube."""
    dataset: tuple[str, ...] = ()
    """Your recordings: one data set or several, in any format. With a name, they replace its episodes."""
    task: str | None = None
    """Your env, as package:Env-v0. Without --dataset, its episodes are recorded first."""
    from_: Annotated[str | None, tyro.conf.arg(name="from")] = None
    """An agent's name or folder to go on from. It is not changed."""
    practise: int | None = None
    """The episodes that the agent then plays in its env, to learn from with no reward."""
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
    one_goal: bool = False
    """Every recording does the same job. The agent learns that job above all, and their ends are its goal."""
    minutes: float = 30
    """About the longest that making your own agent may take, apart from practice."""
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
        if self.one_goal and (not self.dataset or self.name or self.from_ or self.goal):
            raise InputError(
                "--one-goal takes a new agent's goal from its recordings. "
                "Give it --dataset, and leave out a name, --from and --goal."
            )
        if self.practise:
            require_between(FEWEST_EPISODES, MOST_EPISODES, practise=self.practise)
        if self.task and ((scenario := resolve(self.task)).variant or (scenario.shift and not self.practise)):
            raise InputError(f"An agent is made on the plain task, so set --task {task_name(self.task)}.")
        name = self._default_name()
        out = self.out or RUNS / name
        for source in (
            *(one.partition("#")[0] for one in self.dataset),
            *[self.from_ or ""] * bool(self.from_),
        ):
            if Path(source).exists() and Path(source).resolve().is_relative_to(out.resolve()):
                raise InputError(
                    f"Writing {out} would replace {source}, which it is made from. Give another --out."
                )
        self.hardware.limit_threads()
        making = Making(
            out,
            command,
            self.name,
            self._datasets(),
            self.task,
            self.from_,
            self.practise,
            self.minutes,
            self.seed,
            self.hardware.device,
            self.goal,
            self.hold,
            RUNS,
            self.one_goal,
        )
        print(making.run(self.overwrite), end="\n\n")
        print(f'Wrote {out}. Open {out / PAGE}, and load it with TempoAgent.from_pretrained("{out}").')

    def _default_name(self) -> str:
        if self.name:
            require_choice("model", self.name, RECIPES)
            if self.task or self.from_ or self.minutes != Command.minutes:
                raise InputError(
                    f"The recipe of {self.name} sets its task and its length. Leave out those and --from."
                )
            return self.name.replace("/", "-") + seed_suffix(self.seed)
        if self.from_:
            if not (self.dataset or self.task or self.practise):
                raise InputError(
                    "--from needs something to learn from. Give --dataset, --task or --practise."
                )
            earlier = (
                self.from_.replace("/", "-") if self.from_ in RECIPES else Path(self.from_).resolve().name
            )
            return earlier + ("-practised" if self.practise else "-more")
        if self.dataset:
            return Path(self.dataset[0].partition("#")[0]).stem + "-agent"
        if self.task:
            return task_name(self.task) + "-agent"
        raise InputError("Give a shipped agent's name, --dataset or --task.")

    def _datasets(self) -> list[str]:
        columns = [*self.cameras[1:], *self.proprio, *[f"{MINUS}{self.targets_of}"] * bool(self.targets_of)]
        if not (columns or self.cameras):
            return list(self.dataset)
        if not self.dataset or self.task or any("#" in one for one in self.dataset):
            raise InputError("--cameras, --proprio and --targets-of take --dataset, with no # and no --task.")
        return [f"{one}#{','.join([*(self.cameras[:1] or ['']), *columns])}" for one in self.dataset]
