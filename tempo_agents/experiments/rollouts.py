"""One agent on one batch of windows. The agent is handed frames and nothing else."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, TypedDict

import gymnasium as gym
import numpy as np

from tempo_datasets.errors import InputError
from tempo_envs.simulator import simulator_of


class Agent(Protocol):
    def reset(self) -> object:
        """Every env of the next batch starts an episode."""

    def act(self, obs: np.ndarray, goal: np.ndarray, /) -> Any:
        """`(B, H, W, 3)` frames and goals to `(B, A)` actions. It is also given `done=` if it takes that."""


class Rollout(TypedDict):
    success: bool
    actions: list[list[float]]
    window: dict[str, Any]


@contextmanager
def open_envs(env_id: str, count: int, **keywords: Any) -> Iterator[list[gym.Env]]:
    with ExitStack() as stack:
        yield [
            stack.enter_context(gym.make(env_id, disable_env_checker=True, **keywords)) for _ in range(count)
        ]


def roll_out(agent: Agent, envs: Sequence[gym.Env], windows: Sequence[int]) -> list[Rollout]:
    envs = envs[: len(windows)]
    starts = [env.reset(seed=window) for env, window in zip(envs, windows, strict=True)]
    frames, goals = np.stack([frame for frame, _ in starts]), np.stack([info["goal"] for _, info in starts])
    rollouts = [
        Rollout(success=False, actions=[], window=_describe_window(env, info))
        for env, (_, info) in zip(envs, starts, strict=True)
    ]
    done = np.zeros(len(envs), dtype=bool)
    takes_done = "done" in inspect.signature(agent.act).parameters
    expected = (len(envs), *(envs[0].action_space.shape or ()))

    def ask() -> np.ndarray:
        flags = {"done": done.copy()} if takes_done else {}
        actions = agent.act(frames.copy(), goals.copy(), **flags)
        actions = np.asarray(
            actions.detach().cpu() if hasattr(actions, "detach") else actions, dtype=np.float32
        )
        if actions.shape != expected:
            raise InputError(
                f"{type(agent).__name__}.act must return one action for each env, {expected}, "
                f"got {actions.shape}. Is the agent for this task?"
            )
        return actions

    agent.reset()
    while not done.all():
        actions = ask()
        for index in np.flatnonzero(~done).tolist():
            frames[index], _, success, truncated, _ = envs[index].step(actions[index])
            rollouts[index]["actions"].append(actions[index].tolist())
            rollouts[index]["success"], done[index] = success, success or truncated
    if takes_done:
        ask()  # an agent that learns sees the last frames too
    return rollouts


def _describe_window(env: gym.Env, info: dict[str, Any]) -> dict[str, Any]:
    window = env.get_wrapper_attr("window")
    return {
        "window": info["window"],
        "episode_seed": window.start.seed,
        "start_step": len(window.start.actions),
        "solved_at_start": info["solved_at_start"],
        "start_adjusted": info["start_adjusted"],
        "subsets": simulator_of(env).subsets(window),
    }
