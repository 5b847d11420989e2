"""The tasks, their Gymnasium IDs, and the names that the command line knows them by."""

import importlib
import inspect
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tempo_datasets.errors import InputError, require_whole
from tempo_datasets.source import source_key_of
from tempo_envs.simulator import METADATA
from tempo_envs.task import AND, SPELLINGS, Task, shifts_in
from tempo_envs.tasks.replayed import EPISODE_STEPS, Change, MakeGoal, Policy, Replayed, Success
from tempo_envs.wrappers.catalogue import OURS, PAPERS

_OUR_WALKER = "Episodes: from a noisy shortest-path follower; the paper's are OGBench's expert trajectories."
_OUR_PUSHER = "Episodes: from a scripted pusher; the paper's come from a released expert data set."
_OUR_GAIT = "Episodes: from a trot found by search; the paper re-simulates D4RL's recorded actions."
_OUR_SHAPES = "Episodes: from a scripted pusher, on a bare table; the paper's are stable-worldmodel's pushes."
_OUR_KITCHEN = "Kitchen, camera, action axes and expert: ours, since the paper does not specify its own."
_OUR_SKIPS = "Skipped windows: those solved at the start; the paper also skips those that need only a turn."
_OUR_PLAY = (
    "Data: play was recorded again with OGBench's oracles, unless the agent's record names other data."
)
_REACHER_READINGS = ("wrapped", "stockfloor")
_ARM_SHIFTS = ("larger_cube", "camera_tilted")
_OUR_SCALE = "Actions: as in the training data, unless under doubled_actions; the paper doubles them on Wall."


def _planar_task(name: str, module: str, *fields: Any, **named: Any) -> Task:
    return replace(Task(name, f"tempo_envs.tasks.{module}:{name}", *fields, **named), planar=True)


def _wall_task(name: str, variants: dict[str, int | None]) -> Task:
    return _planar_task(name, "wall", ("doubled_actions",), variants, far_offset=40, departures=(_OUR_SCALE,))


def _mujoco_task(name: str, module: str, **fields: Any) -> Task:
    return Task(name, f"tempo_envs.tasks.mujoco_tasks.{module}:{name}", slow_frames=True, **fields)


def _kitchen_task(name: str, *departures: str) -> Task:
    simulator, departures = f"tempo_envs.tasks.kitchen.simulators:{name}", (_OUR_KITCHEN, *departures)
    return Task(name, simulator, skip_solved=True, slow_frames=True, departures=departures, heavy=True)


def _ogbench_task(name: str, step_limit: int) -> Task:
    return _mujoco_task(name, "ogbench_play", step_limit=step_limit, image_size=64, departures=(_OUR_PLAY,))


BUILT_IN = {
    task.name: task
    for task in [
        _planar_task("TwoRoom", "tworoom", ("larger_agent", "door_moved"), {"crossroom": 150}),
        _planar_task("PushT", "pusht", ("larger_agent",), departures=(_OUR_PUSHER,)),
        _planar_task("PushObj", "pushobj", (), {"unseen": None}, departures=(_OUR_SHAPES,)),
        _wall_task("Wall", {"crosswall": 150}),
        _wall_task("WallRandom", {"unseen": None, "crosswall": 150}),
        _mujoco_task(
            "Reacher",
            "reacher",
            factor_shifts=("heavier_arm",),
            variants=dict.fromkeys(_REACHER_READINGS),
            readings=_REACHER_READINGS,
        ),
        _mujoco_task("PointMazeMedium", "pointmaze", variants={"anywhere": 1000}, departures=(_OUR_WALKER,)),
        _mujoco_task("PointMazeLarge", "pointmaze", variants={"anywhere": 1000}, departures=(_OUR_WALKER,)),
        _mujoco_task("AntUMaze", "ant", departures=(_OUR_GAIT,)),
        _mujoco_task("Cube", "manipulation", factor_shifts=_ARM_SHIFTS),
        _mujoco_task("Scene", "manipulation", factor_shifts=_ARM_SHIFTS),
        _ogbench_task("OGBenchCubeSingle", 200),
        _ogbench_task("OGBenchCubeDouble", 500),
        _ogbench_task("OGBenchScene", 750),
        _planar_task("GymPushT", "gym_pusht", step_limit=300, image_size=96, one_goal=True),
        _kitchen_task("RoboCasaPickPlace"),
        _kitchen_task("RoboCasaNav", _OUR_SKIPS),
    ]
}
LIGHT_TASKS = tuple(task for task in BUILT_IN.values() if not task.heavy)  # which pip alone can install


class Scenario(NamedTuple):
    """What an ID stands for. A combination of shifts has no ID of Gymnasium's: pass it as `shift=`."""

    task: Task
    variant: str | None = None
    shift: str | None = None

    @property
    def env_id(self) -> str:
        return self.task.env_id(self.variant, self.shift)


_SCENARIOS: dict[str, Scenario] = {}
_SOURCE_IDS: dict[str, str] = {}


def make_env(task: str | Task, **keywords: Any) -> gym.Env:
    """The entry point of every ID. A user's task comes whole, so a spawned worker needs no import."""
    return (BUILT_IN[task] if isinstance(task, str) else task).make(**keywords)


make_env.metadata = METADATA  # type: ignore[attr-defined]  # gym.make looks here for the render modes


def env_ids() -> list[str]:
    """The ID of every registered task, variant and shift."""
    return list(dict.fromkeys(scenario.env_id for scenario in _SCENARIOS.values()))


def register_task(
    env_id: str | Callable[..., gym.Env],
    *,
    success: Success | None = None,
    policy: Policy | None = None,
    name: str | None = None,
    episode_steps: int | None = None,
    skip_solved: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    shifts: Mapping[str, Change] | None = None,
    goal: MakeGoal | None = None,
) -> str:
    """Turn a Gymnasium env into a task with the corruptions, and return its ID, `tempo/<name>-v0`.

    Args:
        env_id: The ID of a seeded env with an `rgb_array` render and a Discrete or a bounded Box of actions,
            or a function that makes one.
        success: `success(observation, goal_observation)`, on the env's own observations. By default each
            value must be within a twentieth of its range of the goal's, or within 0.05 if it is unbounded.
        policy: `policy(observation, rng)` plays the episodes that data and windows are cut from. It keeps
            no state and draws from `rng` alone. By default actions are uniform.
        name: By default the env's own.
        episode_steps: The most steps in one of the policy's episodes: by default the env's limit, or 100.
        skip_solved: Whether windows that are solved at the start are left out by default.
        env_kwargs: Keywords for the env, or for its function.
        shifts: Factor shifts by name, each of which gets an ID. `change(env, severity)` alters the unwrapped
            env in place, once a window's start has been restored.
        goal: Gives the env its own goals, in place of windows. `goal(env, rng)` puts the unwrapped env, just
            reset, in a finished state, and returns its observation there. The goal's frame is then rendered.
            An episode runs from that same reset, for `episode_steps`.
    """
    source = _spec_of(env_id, env_kwargs or {})
    if (name := name or (None if callable(env_id) else source.name)) is None:
        raise InputError("A task from a factory needs a name. Pass name=.")
    if _short(name) in map(_short, BUILT_IN):
        raise InputError(f"{name} is a built-in task. Pass another name=.")
    steps = (source.max_episode_steps or EPISODE_STEPS) if episode_steps is None else episode_steps
    require_whole(1, episode_steps=steps)
    if not (goal is None or callable(goal)):
        raise InputError(f"goal must be a function goal(env, rng), got a {type(goal).__name__}.")
    shifts = dict(shifts or {})
    for shift, change in shifts.items():
        if not (shift.isidentifier() and callable(change)) or shift in (*PAPERS, *OURS, *SPELLINGS):
            raise InputError(f"A shift is a new name of one word and a function of the env. Got {shift!r}.")
    build = load_env_creator(entry) if isinstance(entry := source.entry_point, str) else entry
    modules = {
        getattr(part, "__module__", None) or "" for part in (build, success, policy, goal, *shifts.values())
    }
    make = partial(gym.make, source, max_episode_steps=-1, disable_env_checker=True)
    task = Task(
        name,
        partial(Replayed, name, make, success, policy, steps, shifts, goal=goal),
        tuple(shifts),
        skip_solved=skip_solved,
        step_limit=steps if goal else None,
        far_offset=min(Task.far_offset, steps),
        source=(repr(source.kwargs), *map(source_key_of, sorted(modules & set(sys.modules)))),
    )
    _register(task)
    _SOURCE_IDS.setdefault(source.id, task.env_id())  # a second task on one env goes by its own name
    return task.env_id()


def _spec_of(env: str | Callable[..., gym.Env], keywords: Mapping[str, Any]) -> EnvSpec:
    if callable(env):
        asks = "render_mode" in inspect.signature(env).parameters
        return EnvSpec(
            "Factory-v0", env, kwargs={**({"render_mode": "rgb_array"} if asks else {}), **keywords}
        )
    try:
        spec = gym.spec(_import_prefix(env))
    except gym.error.Error as error:
        raise InputError(f"Register {env} with Gymnasium first: {error}") from error
    return replace(spec, kwargs={**spec.kwargs, **keywords, "render_mode": "rgb_array"})


def resolve(name: str) -> Scenario:
    """Look up `tworoom-crossroom`, `tworoom-blur+noise`, `tempo/TwoRoom-crossroom-v0` or `package:Env-v0`."""
    bare = _import_prefix(name)
    wanted = _short(_SOURCE_IDS.get(bare, bare))
    for env_id, scenario in _SCENARIOS.items():
        if _short(env_id) == wanted:
            return scenario
    if AND in wanted:
        first, _, others = wanted.partition(AND)
        if not (scenario := resolve(first)).shift:
            raise InputError(f"In {name}, a dash goes before the first shift, as in tworoom-blur+noise.")
        known = {one.lower(): one for one in scenario.task.shifts}
        parts = [scenario.shift, *(known.get(one, one) for one in shifts_in(others))]
        return scenario._replace(shift=scenario.task.shift_named(parts))
    if bare != name and bare in gym.registry and not bare.startswith("tempo/"):
        warnings.warn(
            f"{bare} was not given to tempo_envs.register_task, so its episodes have random actions, and a "
            "goal counts as reached when every observed value is within a twentieth of its range.",
            stacklevel=2,
        )
        named = gym.spec(bare).name
        return resolve(register_task(bare, name=f"Gym{named}" if named in BUILT_IN else named))
    plain = [one for one in _SCENARIOS.values() if not one.shift]
    near = [one for one in plain if wanted.startswith(f"{_short(one.env_id)}-")]
    shifts = f" {near[0].task.name} has the shifts {', '.join(near[0].task.shifts)}." if near else ""
    raise InputError(
        f"Unknown task {name!r}. Choose from: {', '.join(_short(one.env_id) for one in plain)}, to which a "
        f"shift may be added, as in tworoom-blur.{shifts} For an env of your own, "
        "give package:Env-v0, where the package calls tempo_envs.register_task."
    )


def _short(env_id: str) -> str:
    return env_id.removeprefix("tempo/").removesuffix("-v0").lower()


def import_package(package: str) -> ModuleType:
    """The part before the colon of a `package:name` that a user has typed."""
    if package.endswith(".py") or not all(part.isidentifier() for part in package.split(".")):
        raise InputError(f"Name a module, not a path: for my.py in this folder, write my. Got {package!r}.")
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise InputError(f"Cannot import {package}: {error}. Install it, or set PYTHONPATH.") from error


def _import_prefix(name: str) -> str:
    package, _, bare = name.rpartition(":")
    if package:
        import_package(package)
    return bare


def _register(task: Task) -> None:
    for variant in (None, *task.variants):
        for spelling in (None, *task.shifts, *SPELLINGS):
            env_id, shift = task.env_id(variant, spelling), spelling and task.shift_named(spelling)
            _SCENARIOS[env_id] = Scenario(task, variant, shift)
            keywords = {"task": task.name if task.name in BUILT_IN else task, "variant": variant}
            gym.register(env_id, f"{__name__}:make_env", kwargs={**keywords, "shift": shift})


for _task in BUILT_IN.values():
    _register(_task)
