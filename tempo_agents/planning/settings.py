"""How an agent plans. The defaults are the paper's method."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from tempo_agents.planning.cem import CEM, Solver
from tempo_agents.planning.costs import Cost
from tempo_agents.planning.fast import FastCEM
from tempo_datasets.actions import ActionStats
from tempo_datasets.errors import InputError, require_between, require_choice, require_whole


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
    """paper, or fast: a search that scores about a fourteenth of samples x iterations."""
    bf16: bool = False
    """Predict in bfloat16, which is for GPUs. It changes the plans a little."""

    def __post_init__(self) -> None:
        require_whole(0, seed=self.seed)
        require_whole(1, horizon=self.horizon, execute=self.execute)
        require_between(0, 1, weight=self.weight)
        require_between(0, math.inf, running_weight=self.running_weight, action_weight=self.action_weight)
        CEM(self.samples, self.iterations, self.elites)
        require_choice("preset", self.preset, ["paper", "fast"])
        _require_flags(clip=self.clip, bf16=self.bf16)
        if self.execute > self.horizon:
            raise InputError(f"execute={self.execute} is more than horizon={self.horizon}. Lower execute.")

    def search(self, actions: ActionStats) -> Solver:
        paper = CEM(self.samples, self.iterations, self.elites)
        return paper if self.preset == "paper" else FastCEM.in_place_of(paper, actions)

    def plain(self) -> dict[str, Any]:
        # The cast turns NumPy scalars, as from a sweep over np.linspace, into what JSON can hold.
        defaults = vars(SearchSettings())
        return {name: type(default)(getattr(self, name)) for name, default in defaults.items()}


@dataclass(frozen=True)
class Settings(SearchSettings):
    route: bool = False
    adapt: bool = False
    cost: Cost | None = None
    solver: Solver | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_flags(route=self.route, adapt=self.adapt)
        for name, part in (("cost", self.cost), ("solver", self.solver)):
            if part is not None and not callable(part):
                raise InputError(f"{name} must be a function or None, got {part!r}.")

    def plain(self) -> dict[str, Any]:
        return {**super().plain(), "route": bool(self.route), "adapt": bool(self.adapt)}

    def changed(self, **changes: Any) -> "Settings":
        for name in changes:
            require_choice("setting", name, [one.name for one in fields(self)])
        return replace(self, **changes)


def _require_flags(**flags: object) -> None:
    for name, value in flags.items():
        if value not in (False, True):
            raise InputError(f"{name} must be True or False, got {value!r}.")
