"""How an agent plans. The defaults are the paper's method."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from tempo_agents.planning.cem import CEM, MAX_SAMPLES, Solver
from tempo_agents.planning.costs import Cost
from tempo_datasets.errors import (
    MAX_SEED,
    InputError,
    require_at_most,
    require_between,
    require_choice,
    require_whole,
)

logger = logging.getLogger(__name__)
MAX_HORIZON, MAX_PREDICTIONS, MAX_TEMPERATURE = 1000, 2_000_000, 10
PAPERS = {"encoder": "model", "subgoals": "goal", "search": "cem"}  # each stage's default
PRESETS = {"paper": "cem", "fast": "icem"}
# Each of these keywords stands for one choice of one stage.
SWITCHES = {"route": ("subgoals", "route"), "adapt": ("encoder", "adapt"), "prior": ("search", "guided")}
EXTRAS = "stay", "retry", "register"  # these go with any choice of stages
_IDLE = {  # under a part of the user's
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
        require_choice("preset", self.preset, PRESETS)
        _require_flags(clip=self.clip, bf16=self.bf16)
        if self.execute > self.horizon:
            raise InputError(f"execute={self.execute} is more than horizon={self.horizon}. Lower execute.")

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


class OwnSolver(NamedTuple):
    """The choice of search that `solver=` stands for."""

    solver: Solver


@dataclass(frozen=True, init=False)
class Settings(SearchSettings):
    """Everything that `from_pretrained`, `fit` and `with_settings` take as a keyword.

    It stores one choice for each stage. `route=True`, `adapt=True` and `prior=True` are short for
    `subgoals="route"`, `encoder="adapt"` and `search="guided"`, and `preset="fast"` for `search="icem"`.
    `solver=` takes a `Solver` in place of CEM.

    Example:
        >>> Settings(preset="fast") == Settings(search="icem")
        True

    Attributes:
        encoder: `model`, the world model's; `adapt`, which corrects frames and tunes a copy of it in
            `train()` mode; or an `Encoder`.
        subgoals: `goal`, the goal itself; `route`, from recorded episodes; `proposed`, from a generative
            model; `learned`, from a mixture prior's second head; or a `Subgoals` stage.
        search: `cem`, `icem`, `guided` by the action prior, or a `Search`.
        cost: A `Cost` in place of TEMPO's.
        rollouts: The plans that the prior proposes at each decision. With 0 it acts alone.
        temperature: The spread of the noise that a flow prior draws its plans from. By default 1, and 0.5
            where it acts alone.
        refinements: The rounds in which a mixture prior's best plans are perturbed.
        proposals: The subgoals that `proposed` chooses among.
        clamp: Whether the model sees candidates clamped to the action bounds. By default only on a route.
        stay: Once its latent is all but the goal's, hold still or make small moves toward it.
        retry: When the world model is surprised, as by a missed grasp, take back the last moves.
        register: When a fixed camera has been moved, warp its frames back onto the training scenery.
    """

    encoder: Any = PAPERS["encoder"]
    subgoals: Any = PAPERS["subgoals"]
    search: Any = PAPERS["search"]
    cost: Cost | None = None
    rollouts: int = GuidedSettings.rollouts
    temperature: float | None = None
    refinements: int = GuidedSettings.refinements
    proposals: int = 32
    clamp: bool | None = None
    stay: bool = False
    retry: bool = False
    register: bool = False

    def __init__(self, **given: Any) -> None:
        vars(self).update(_chosen({one.name: one.default for one in fields(self)}, given))
        super().__post_init__()
        _require_flags(clamp=self.clamp or False, **{name: getattr(self, name) for name in EXTRAS})
        GuidedSettings(self.rollouts, self.refinements)
        require_between(0, MAX_TEMPERATURE, temperature=self.temperature or 0)
        require_whole(1, proposals=self.proposals)
        require_at_most(MAX_SAMPLES, proposals=self.proposals)
        require_at_most(MAX_PREDICTIONS, **{"rollouts x horizon": self.rollouts * self.horizon})
        for name, part in self.own.items():
            if name == "subgoals" and not (hasattr(part, "aim") or hasattr(part, "start")):
                raise InputError(f"subgoals must have aim(latent, goal), or be a name. Got {part!r}.")
            if name != "subgoals" and not callable(part):
                raise InputError(f"{name} must be a function or None, got {part!r}.")

    @property
    def route(self) -> bool:
        """Whether its subgoals are `route`."""
        return self.subgoals == "route"

    @property
    def adapt(self) -> bool:
        """Whether its encoder is `adapt`."""
        return self.encoder == "adapt"

    @property
    def prior(self) -> bool:
        """Whether its search is `guided`."""
        return self.search == "guided"

    @property
    def solver(self) -> Solver | None:
        """The user's solver, if that is its search."""
        return self.search.solver if isinstance(self.search, OwnSolver) else None

    @property
    def needs_prior(self) -> bool:
        """Whether a stage that it chooses uses the action prior."""
        return self.prior or self.subgoals == "learned"

    @property
    def own(self) -> dict[str, Any]:
        """The parts that are the user's code, which no file can hold, by their keywords."""
        stages = {
            name: part for name in PAPERS if not isinstance(part := getattr(self, name), str | OwnSolver)
        }
        parts = {"cost": self.cost, "solver": self.solver, **stages}
        return {name: part for name, part in parts.items() if part is not None}

    def plain(self) -> dict[str, Any]:
        """The settings that JSON can hold."""
        return {
            **super().plain(),
            **{name: int(getattr(self, name)) for name in ("rollouts", "refinements", "proposals")},
            "temperature": None if self.temperature is None else float(self.temperature),
            "clamp": None if self.clamp is None else bool(self.clamp),
            **{name: bool(getattr(self, name)) for name in EXTRAS},
            **{name: part for name in PAPERS if isinstance(part := getattr(self, name), str)},
        }

    def changed(self, **changes: Any) -> "Settings":
        """A copy with those settings. It warns of any that a part of the user's makes idle."""
        new = Settings(**_chosen(vars(self), changes))
        for part in new.own.keys() & _IDLE.keys():
            unusual = [name for name in _IDLE[part] if getattr(new, name) != getattr(Settings, name)]
            if idle := [name for name in unusual if name in changes or part in changes]:
                logger.warning("Your %s replaces ours, so it ignores %s.", part, ", ".join(idle))
        return new


def _chosen(before: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields after the keywords `given`, with every spelling of a stage turned into its one choice."""
    for name in given:
        require_choice("setting", name, [*before, *SWITCHES, "solver"])
    _require_flags(**{name: given[name] for name in SWITCHES if name in given})
    chosen = {name: given.get(name, value) for name, value in before.items()}
    solver = given.get("solver")
    spellings: dict[str, tuple[str, Any, bool]] = {
        name: (*choice, given[name]) for name, choice in SWITCHES.items() if name in given
    }
    if "solver" in given:
        held = before["search"] if isinstance(before["search"], OwnSolver) else None
        spellings["solver"] = "search", held if solver is None else OwnSolver(solver), solver is not None
    named = {stage: stage for stage in PAPERS if given.get(stage) not in (None, *PAPERS.values(), "icem")}
    for name, (stage, choice, on) in spellings.items():
        if on and stage in named and chosen[stage] != choice:
            raise InputError(f"{name} and {named[stage]} replace the same stage. Leave one of them out.")
        if on:
            chosen[stage], named[stage] = choice, name
        elif chosen[stage] == choice and stage not in named:
            chosen[stage] = None
    # The preset also says which search is left when another is turned off.
    if "preset" not in given:
        chosen["preset"] = next(
            (one for one in PRESETS if PRESETS[one] == given.get("search")), chosen["preset"]
        )
    if chosen["search"] in (None, *PRESETS.values()):
        require_choice("preset", chosen["preset"], PRESETS)
        chosen["search"] = PRESETS[chosen["preset"]]
    return chosen | {stage: usual for stage, usual in PAPERS.items() if chosen[stage] is None}


def _require_flags(**flags: object) -> None:
    for name, value in flags.items():
        if value not in (False, True):
            raise InputError(f"{name} must be True or False, got {value!r}.")
