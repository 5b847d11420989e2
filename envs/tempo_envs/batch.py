"""Envs that run windows side by side, in this process or spread over workers.

Unlike a vector env, it never resets by itself and does not step an env whose episode is over.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from tempo_envs.simulator import simulator_of
from tempo_envs.workers import spawn_pool
from tempo_envs.wrappers.proprioception import frame_of

T = TypeVar("T")
_worker_envs: dict[int, gym.Env] = {}


class Start(NamedTuple):
    frame: np.ndarray
    goal: np.ndarray
    window: dict[str, Any]  # for the record, never for an agent
    vectors: dict[str, np.ndarray]  # what the task's protocol gives beside the frame


class Step(NamedTuple):
    frame: np.ndarray
    success: bool
    over: bool
    error: float | None  # by the task's own measure; for the record, never for an agent
    score: float | None  # likewise
    vectors: dict[str, np.ndarray]


class EnvBatch:
    def __init__(self, env_id: str, workers: int = 1, **keywords: Any) -> None:
        make = partial(gym.make, gym.spec(env_id), disable_env_checker=True, **keywords)
        self._make, self._envs = CloudpickleWrapper(make), {0: make()}
        self.action_space = simulator_of(self._envs[0]).action_space
        self.budget: int = self._envs[0].get_wrapper_attr("budget")
        self._open = ExitStack()
        self._pools = [self._open.enter_context(spawn_pool(1)) for _ in range(workers if workers > 1 else 0)]

    def reset(self, windows: Sequence[int], frame_stride: int | None = None) -> list[Start]:
        starts = self._each(partial(_reset, frame_stride=frame_stride), dict(enumerate(windows)))
        return [starts[index] for index in range(len(windows))]

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Step]:
        return self._each(_step, actions)

    def _each(self, call: Callable[[gym.Env, Any], T], arguments: Mapping[int, Any]) -> dict[int, T]:
        if not self._pools:
            return _call_envs(self._make, call, arguments, self._envs)
        jobs = []
        for place, pool in enumerate(self._pools):
            if share := {index: one for index, one in arguments.items() if index % len(self._pools) == place}:
                jobs.append(pool.submit(_call_envs, self._make, call, share))
        return {index: result for job in jobs for index, result in job.result().items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()
        for env in self._envs.values():
            env.close()


def _call_envs(
    make: Callable[[], gym.Env],
    call: Callable[[gym.Env, Any], T],
    arguments: Mapping[int, Any],
    envs: dict[int, gym.Env] = _worker_envs,
) -> dict[int, T]:
    envs.update({index: make() for index in arguments if index not in envs})
    return {index: call(envs[index], argument) for index, argument in arguments.items()}


def _reset(env: gym.Env, index: int, frame_stride: int | None) -> Start:
    simulator = simulator_of(env)
    simulator.frame_stride = frame_stride or simulator.frame_stride
    frame, info = env.reset(seed=index)
    window = env.get_wrapper_attr("window")
    description = {
        "window": info["window"],
        "episode_seed": window.start.seed,
        "start_step": len(window.start.actions),
        "solved_at_start": info["solved_at_start"],
        "start_adjusted": info["start_adjusted"],
        "subsets": simulator.subsets(window),
    }
    if window.source_episode is not None:
        description["source_episode"] = window.source_episode
    return Start(frame_of(frame), info["goal"], description, simulator.proprioception())


def _step(env: gym.Env, action: np.ndarray) -> Step:
    frame, _, terminated, truncated, info = env.step(action)
    simulator = simulator_of(env)
    states = simulator.state(), env.get_wrapper_attr("window").goal.state
    measures = simulator.error(*states), simulator.score(*states), simulator.proprioception()
    return Step(frame_of(frame), info["success"], terminated or truncated, *measures)
