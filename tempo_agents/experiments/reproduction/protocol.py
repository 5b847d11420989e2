"""What a reproduction runs. The defaults are the paper's protocol."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

import tyro

from tempo_agents.experiments.evaluation import MAX_WINDOWS
from tempo_agents.making.schedule import MAX_ROUNDS
from tempo_agents.planning.settings import SearchSettings
from tempo_datasets.errors import InputError, require_at_most, require_whole

QUICK_GROUP_WINDOWS, PAPER_GROUP_WINDOWS, PAPER_SEEDS = 5, 50, 3
QUICK_RANKED_WINDOWS, PAPER_RANKED_WINDOWS = 25, 20
MAX_SEEDS = 100


@dataclass(frozen=True)
class Protocol:
    quick: bool = False
    """Train nothing: the shipped compact agents, on 25 windows a cell."""
    size: Literal["compact", "full"] = "compact"
    """The world models to train. full is the paper's, and takes GPUs."""
    seeds: int | None = None
    """World models for each task. By default 3."""
    groups: int = 5
    """Groups of windows for each."""
    group_windows: int | None = None
    """Windows in a group. By default 50, and 5 with --quick."""
    ranked_windows: int | None = None
    """Windows for each model in tables 12 and 13. By default 20, and 25 with --quick."""
    tasks: tuple[str, ...] = ()
    """Only these tasks, such as tworoom pusht."""
    objectives: tuple[Literal["lewm", "pldm"], ...] = ("lewm", "pldm")
    """Only these world models."""
    arm: Annotated[list[str], tyro.conf.UseAppendAction] = field(default_factory=list)
    """Add your method, as name=package:factory. The factory may take task and agent. May be repeated."""
    arm_version: str = ""
    """Any text. A new one has your arms run again, as a change to their source does by itself."""
    dataset: Annotated[list[str], tyro.conf.UseAppendAction] = field(default_factory=list)
    """Learn and cut windows from a data set, as task=data: pusht=lewm/pusht, say. May be repeated."""
    learn_online: bool = False
    """Let F_phi learn under each shift, as in the paper's captions. By default it is fixed."""
    episodes: int | None = None
    """Episodes to collect. By default the task's, and at full size those of table 4."""
    train_steps: int | None = None
    """A world model's gradient steps, in each stage. By default the recipe's."""
    offline_steps: int | None = None
    """F_phi's offline steps. By default 3,000."""
    online_rounds: int | None = None
    """F_phi's online rounds. By default the task's, and at full size 8."""
    planner: SearchSettings = field(default_factory=SearchSettings)

    def __post_init__(self) -> None:
        counts = (
            "seeds",
            "groups",
            "group_windows",
            "ranked_windows",
            "episodes",
            "train_steps",
            "offline_steps",
        )
        require_whole(1, **{name: value for name in counts if (value := getattr(self, name)) is not None})
        require_whole(0, online_rounds=self.online_rounds or 0)
        require_at_most(MAX_ROUNDS, online_rounds=self.online_rounds or 0)
        require_at_most(MAX_SEEDS, seeds=self.seeds or 0)
        require_at_most(MAX_WINDOWS, ranked_windows=self.ranked, **{"groups x group_windows": self.windows})
        training = self.episodes, self.train_steps, self.offline_steps, self.seeds
        if self.quick and (
            self.size != "compact" or any(training) or not (self.learn_online or self.online_rounds is None)
        ):
            raise InputError(
                "--quick runs the shipped agents. Leave out --size, --seeds and the flags for training."
            )

    @property
    def model_seeds(self) -> range:
        return range(1 if self.quick else self.seeds or PAPER_SEEDS)

    @property
    def windows(self) -> int:
        return self.groups * (
            self.group_windows or (QUICK_GROUP_WINDOWS if self.quick else PAPER_GROUP_WINDOWS)
        )

    @property
    def ranked(self) -> int:
        return self.ranked_windows or (QUICK_RANKED_WINDOWS if self.quick else PAPER_RANKED_WINDOWS)
