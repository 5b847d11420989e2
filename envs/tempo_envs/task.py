"""A task's description, which needs no simulator import, and the env that is built from it."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from tempo_datasets import Source
from tempo_datasets.errors import InputError, require_choice
from tempo_envs.simulator import Simulator
from tempo_envs.wrappers import FactorShift, GoalWindow
from tempo_envs.wrappers.corruptions import CORRUPTIONS

SPELLINGS = {"color_jitter": "colour_jitter"}
MOST_HEAVY_ENVS = 4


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
    source: tuple[str, ...] = ()  # digests of the user's code that it runs, for the keys of unfinished work

    @property
    def shifts(self) -> tuple[str, ...]:
        return (*CORRUPTIONS, *self.factor_shifts)

    def side_by_side(self, wanted: int) -> int:
        """How many of its envs to run at once."""
        return min(wanted, MOST_HEAVY_ENVS) if self.heavy else wanted

    def draws_goals(self, variant: str | None) -> bool:
        return variant is not None and self.variants[variant] is not None

    def shift_named(self, shift: str) -> str:
        shift = SPELLINGS.get(shift, shift)
        require_choice(f"{self.name} shift", shift, self.shifts)
        return shift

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
        image_size: int = 224,
        frame_stride: int = 1,
        render_quality: str = "default",
        shift: str | None = None,
        severity: float = 1.0,
        shift_goal: bool = False,
        render_mode: str | None = "rgb_array",
    ) -> gym.Env:
        """Simulator, factor shift, goal window, corruption. These are the keywords of `gym.make`."""
        shift = None if shift is None else self.shift_named(shift)
        if variant is not None:
            require_choice(f"{self.name} variant", variant, self.variants)
            budget = self.variants[variant] if budget is None else budget
            if dataset is not None:
                raise InputError(f"{variant} has starts and goals of its own. Leave out the data set.")
            if goal_offset is not None and self.draws_goals(variant):
                warnings.warn(f"{variant} draws its own goals and ignores goal_offset.", stacklevel=2)
        env: gym.Env = self.make_simulator(
            image_size=image_size,
            frame_stride=frame_stride,
            render_quality=render_quality,
            render_mode=render_mode,
            variant=variant,
        )
        if shift in self.factor_shifts:
            env = FactorShift(env, shift, severity)
        env = GoalWindow(
            env,
            goal_offset=25 if goal_offset is None else goal_offset,
            budget=budget,
            split=split,
            dataset=dataset,
            skip_solved=self.skip_solved if skip_solved is None else skip_solved,
            shift_goal=shift_goal,
            variant=variant if self.draws_goals(variant) else None,
        )
        if shift in CORRUPTIONS:
            env = CORRUPTIONS[shift](env, severity, shift_goal)
        return env
