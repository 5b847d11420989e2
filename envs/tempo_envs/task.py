"""A task's description, which needs no simulator import, and the env that is built from it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from tempo_datasets import Source
from tempo_datasets.errors import InputError, require_choice
from tempo_envs.simulator import Simulator, simulator_of
from tempo_envs.windows import OWN
from tempo_envs.wrappers.catalogue import CORRUPTIONS, OURS, PAPERS, PLANAR
from tempo_envs.wrappers.factor_shift import FactorShift
from tempo_envs.wrappers.goal_window import GoalWindow
from tempo_envs.wrappers.proprioception import Proprioception

SPELLINGS = {"color_jitter": "colour_jitter"}
MOST_HEAVY_ENVS = 4
AND = "+"  # between the shifts of a combination
Shift = str | Sequence[str] | None


def shifts_in(shift: Shift) -> list[str]:
    """The single shifts of `"blur"`, `"blur+noise"` or `["blur", "noise"]`, in our spelling."""
    given = [] if shift is None else shift if isinstance(shift, list | tuple) else [shift]
    if not all(isinstance(one, str) for one in given):
        raise InputError(f"A shift is a name, or a list of names. Got {shift!r}.")
    return [SPELLINGS.get(part, part) for one in given for part in str(one).split(AND)]


@dataclass(frozen=True)
class Task:
    name: str
    simulator: str | Callable[..., Simulator]
    factor_shifts: tuple[str, ...] = ()
    # A variant with a budget draws its own goals. One with None cuts windows in unseen scenes.
    variants: Mapping[str, int | None] = field(default_factory=dict)
    skip_solved: bool = False
    far_offset: int = 75  # where the online rounds and the shifts run
    slow_frames: bool = False  # so that commands spread its simulators over processes
    departures: tuple[str, ...] = ()  # from the paper's task, for every result to list
    heavy: bool = False  # each episode builds a scene of its own, which takes seconds and much memory
    readings: tuple[str, ...] = ()  # variants with the task's own episodes, drawn or scored in another way
    source: tuple[str, ...] = ()  # digests of the user's code that it runs, for the keys of unfinished work
    planar: bool = False  # a flat scene, seen from above
    step_limit: int | None = None  # of a task with its own starts and goals, in place of windows
    one_goal: bool = False  # all of its episodes, and of its demonstrations, have the same
    image_size: int = 224  # of its frames, unless another is asked for

    @property
    def usual_shifts(self) -> tuple[str, ...]:
        """The paper's corruptions and the task's factor shifts, which run when none is named."""
        return (*PAPERS, *self.factor_shifts)

    @property
    def shifts(self) -> tuple[str, ...]:
        return (*self.usual_shifts, *OURS, *PLANAR * self.planar)

    def side_by_side(self, wanted: int) -> int:
        """How many of its envs to run at once."""
        return min(wanted, MOST_HEAVY_ENVS) if self.heavy else wanted

    def draws_goals(self, variant: str | None) -> bool:
        return bool(self.step_limit) or (variant is not None and self.variants[variant] is not None)

    def shift_named(self, shift: Shift) -> str | None:
        """The one name of a shift, or of a combination in whatever order, such as `blur+noise`."""
        parts = shifts_in(shift)
        for part in parts:
            require_choice(f"{self.name} shift", part, self.shifts)
        if len(set(parts)) < len(parts):
            raise InputError(f"{AND.join(parts)} has a shift twice. For more of it, raise the severity.")
        return AND.join(sorted(parts, key=self.shifts.index)) or None

    def env_id(self, variant: str | None = None, shift: str | None = None) -> str:
        return "-".join(part for part in (f"tempo/{self.name}", variant, shift, "v0") if part)

    def make_simulator(self, **view: Any) -> Simulator:
        build: Any = load_env_creator(self.simulator) if isinstance(self.simulator, str) else self.simulator
        return build(**view)

    def make(
        self,
        *,
        variant: str | None = None,
        goal_offset: int | None = None,
        budget: int | None = None,
        split: str = "eval",
        dataset: Source | None = None,
        skip_solved: bool | None = None,
        image_size: int | None = None,
        frame_stride: int = 1,
        render_quality: str = "default",
        shift: Shift = None,
        severity: float = 1.0,
        shift_goal: bool = False,
        render_mode: str | None = "rgb_array",
    ) -> gym.Env:
        """Simulator, factor shifts, goal window, corruptions. These are the keywords of `gym.make`."""
        shifts = shifts_in(self.shift_named(shift))
        if variant is not None:
            require_choice(f"{self.name} variant", variant, self.variants)
        if budget is None:
            budget = self.variants[variant] if variant else self.step_limit
        if dataset is not None and (self.step_limit or variant not in (None, *self.readings)):
            raise InputError(
                f"{variant or self.name} has starts and goals of its own. Leave out the data set."
            )
        if goal_offset is not None and self.draws_goals(variant):
            warnings.warn(
                f"{variant or self.name} draws its own goals and ignores goal_offset.", stacklevel=2
            )
        env: gym.Env = self.make_simulator(
            image_size=self.image_size if image_size is None else image_size,
            frame_stride=frame_stride,
            render_quality=render_quality,
            render_mode=render_mode,
            variant=variant,
        )
        for name in self.factor_shifts:
            if name in shifts:
                env = FactorShift(env, name, severity)
        env = GoalWindow(
            env,
            goal_offset=25 if goal_offset is None else goal_offset,
            budget=budget,
            split=split,
            dataset=dataset,
            skip_solved=self.skip_solved if skip_solved is None else skip_solved,
            shift_goal=shift_goal,
            variant=(variant or OWN) if self.draws_goals(variant) else None,
        )
        for name, corruption in CORRUPTIONS.items():
            if name in shifts and name not in self.factor_shifts:
                env = corruption(env, severity, shift_goal)
        return Proprioception(env) if simulator_of(env).proprioception() else env
