"""How an agent plans. The defaults are the paper's method."""

import logging
import math
from dataclasses import dataclass, fields, replace
from typing import Any

from tempo_agents.planning.cem import CEM, Solver
from tempo_agents.planning.costs import Cost
from tempo_agents.planning.icem import ICEM
from tempo_datasets.actions import ActionStats
from tempo_datasets.errors import (
    MAX_SEED,
    InputError,
    require_at_most,
    require_between,
    require_choice,
    require_whole,
)

logger = logging.getLogger(__name__)
MAX_HORIZON, MAX_PREDICTIONS = 1000, 2_000_000
_BY_NAME = ("subgoals", "search")
_RIVALS = (("route", "subgoals"), ("adapt", "encoder"), ("prior", "solver", "search"))
_REPLACES = {
    "cost": ("weight", "running_weight", "action_weight"),
    "solver": ("samples", "iterations", "elites", "preset"),
    "search": ("samples", "iterations", "elites", "preset", "clip"),
}


@dataclass(frozen=True)
class SearchSettings:
    """The settings that are plain values, and so can be flags and be saved."""

    seed: int = 0
    """With an episode's first frame and goal, this seeds its random stream."""
    weight: float = 0.5
    """The share of the temporal distance in the cost. 0 is the flat planner."""
    running_weight: float = 0.0
    """The weight of the latent distance before the plan's end."""
    action_weight: float = 0.0
    """The weight of the squared actions."""
    samples: int = 300
    """CEM's candidates in each iteration."""
    iterations: int = 30
    """CEM's iterations."""
    elites: int = 30
    """The best candidates, which the next iteration is drawn around."""
    horizon: int = 5
    """Action blocks in a plan."""
    execute: int = 5
    """Blocks to execute before planning again."""
    clip: bool = False
    """Clip candidates to the action bounds during the search. Executed actions are always clipped."""
    preset: str = "paper"
    """paper, or fast: iCEM, which scores about a fourteenth of samples x iterations."""
    bf16: bool = False
    """Predict in bfloat16, which is for GPUs. It changes the plans a little."""

    def __post_init__(self) -> None:
        require_whole(0, seed=self.seed)
        require_whole(1, horizon=self.horizon, execute=self.execute)
        require_between(0, 1, weight=self.weight)
        require_between(0, math.inf, running_weight=self.running_weight, action_weight=self.action_weight)
        CEM(self.samples, self.iterations, self.elites)
        require_at_most(MAX_SEED, seed=self.seed)
        require_at_most(MAX_HORIZON, horizon=self.horizon)
        require_at_most(MAX_PREDICTIONS, **{"samples x horizon": self.samples * self.horizon})
        require_choice("preset", self.preset, ["paper", "fast"])
        _require_flags(clip=self.clip, bf16=self.bf16)
        if self.execute > self.horizon:
            raise InputError(f"execute={self.execute} is more than horizon={self.horizon}. Lower execute.")

    def search(self, actions: ActionStats) -> Solver:
        """The solver that `preset` names."""
        paper = CEM(self.samples, self.iterations, self.elites)
        return paper if self.preset == "paper" else ICEM.in_place_of(paper, actions)

    def plain(self) -> dict[str, Any]:
        """The settings that JSON can hold."""
        # The cast turns NumPy scalars, as from a sweep over np.linspace, into what JSON can hold.
        defaults = vars(SearchSettings())
        return {name: type(default)(getattr(self, name)) for name, default in defaults.items()}


@dataclass(frozen=True)
class GuidedSettings:
    """The sizes of the search that the action prior guides, as flags."""

    rollouts: int = 64
    """The plans that the prior proposes at each decision. With 0 it acts alone."""
    refinements: int = 3
    """The rounds in which the best of them are perturbed."""

    def __post_init__(self) -> None:
        require_whole(0, rollouts=self.rollouts, refinements=self.refinements)


@dataclass(frozen=True)
class Settings(SearchSettings):
    """Everything that `from_pretrained`, `fit` and `with_settings` take as a keyword.

    Attributes:
        route: Aim each plan at a subgoal from recorded episodes.
        adapt: In `train()` mode, correct frames and tune a copy of the encoder, from its own episodes.
        cost: A `Cost` in place of TEMPO's.
        solver: A `Solver` in place of CEM.
        prior: Search among the action prior's rollouts, and plan again after each block.
        rollouts: How many of those are drawn. With 0 the prior acts alone.
        refinements: The rounds in which the best of them are perturbed.
        clamp: Whether the model sees candidates clamped to the action bounds. By default only on a route.
        encoder: An `Encoder` in place of the world model's.
        subgoals: A `Subgoals` stage, or a built-in one's name.
        searcher: A `Search`, or a built-in one's name. As a keyword it is `search=`.
    """

    route: bool = False
    adapt: bool = False
    cost: Cost | None = None
    solver: Solver | None = None
    prior: bool = False
    rollouts: int = GuidedSettings.rollouts
    refinements: int = GuidedSettings.refinements
    clamp: bool | None = None
    encoder: Any = None
    subgoals: Any = None
    searcher: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_flags(route=self.route, adapt=self.adapt, prior=self.prior, clamp=self.clamp or False)
        GuidedSettings(self.rollouts, self.refinements)
        require_at_most(MAX_PREDICTIONS, **{"rollouts x horizon": self.rollouts * self.horizon})
        for name, part in self.own.items():
            if name == "subgoals" and not (hasattr(part, "aim") or hasattr(part, "start")):
                raise InputError(f"subgoals must have aim(latent, goal), or be a name. Got {part!r}.")
            if name != "subgoals" and not callable(part):
                raise InputError(f"{name} must be a function or None, got {part!r}.")
        for rivals in _RIVALS:
            if len(given := [one for one in rivals if self._named(one) not in (None, False)]) > 1:
                raise InputError(f"{given[0]} and {given[1]} replace the same stage. Leave one of them out.")

    @property
    def own(self) -> dict[str, Any]:
        """The parts that are the user's code, which no file can hold."""
        parts = {name: self._named(name) for name in ("cost", "solver", "encoder", *_BY_NAME)}
        named = [name for name in _BY_NAME if isinstance(parts[name], str)]
        return {name: part for name, part in parts.items() if part is not None and name not in named}

    @property
    def needs_prior(self) -> bool:
        """Whether a stage that it chooses uses the action prior."""
        return self.prior or self.searcher == "guided" or self.subgoals == "learned"

    def plain(self) -> dict[str, Any]:
        """The settings that JSON can hold."""
        return {
            **super().plain(),
            **{name: bool(getattr(self, name)) for name in ("route", "adapt", "prior")},
            **{name: int(getattr(self, name)) for name in ("rollouts", "refinements")},
            "clamp": None if self.clamp is None else bool(self.clamp),
            **{name: part for name in _BY_NAME if isinstance(part := self._named(name), str)},
        }

    def changed(self, **changes: Any) -> "Settings":
        """A copy with those settings. It warns of any that a part of the user's makes idle."""
        for name in changes:
            require_choice("setting", name, [one.name.replace("searcher", "search") for one in fields(self)])
        new = replace(self, **{name.replace("search", "searcher"): value for name, value in changes.items()})
        for part in new.own.keys() & _REPLACES.keys():
            unusual = [name for name in _REPLACES[part] if getattr(new, name) != getattr(Settings, name)]
            if idle := [name for name in unusual if name in changes or part in changes]:
                logger.warning("Your %s replaces ours, so it ignores %s.", part, ", ".join(idle))
        return new

    def _named(self, name: str) -> Any:
        return getattr(self, name.replace("search", "searcher"))


def _require_flags(**flags: object) -> None:
    for name, value in flags.items():
        if value not in (False, True):
            raise InputError(f"{name} must be True or False, got {value!r}.")
