"""One agent on one batch of windows. The agent is handed observations and goals, and nothing else."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NotRequired, Protocol, TypedDict

import numpy as np

from tempo_agents.agent import TempoAgent
from tempo_datasets.dataset import PIXELS
from tempo_datasets.errors import InputError
from tempo_envs.batch import EnvBatch


class Agent(Protocol):
    def reset(self) -> object:
        """Every env of the next batch starts an episode."""

    def act(self, obs: np.ndarray, goal: np.ndarray, /) -> Any:
        """`(B, H, W, 3)` frames and goals to `(B, A)` actions. It is also given `done=` if it takes that."""


class Rollout(TypedDict):
    success: bool
    actions: list[list[float]]
    window: dict[str, Any]
    steps: int  # to the first success, or else the budget
    final_error: float | None
    score: NotRequired[float]  # the best of the episode
    success_at_end: NotRequired[bool]
    failure: NotRequired[str | None]
    film: NotRequired[dict[str, Any]]
    routes: NotRequired[list[tuple[int, list[int]]]]  # each with the step at which the agent took it up


def roll_out(
    agent: Agent,
    envs: EnvBatch,
    windows: Sequence[int],
    frame_stride: int | None = None,
    hold: bool = False,
    watch: Callable[[np.ndarray, np.ndarray, np.ndarray], object] | None = None,
    goal: Any = None,
) -> list[Rollout]:
    """With `hold`, episodes go on to the budget. `watch` is given the frames, goals and ends at each step.

    The agent is shown `goal`, if there is one, in place of the windows' own.
    """
    later = getattr(agent, "shown_window", 0)
    others = envs.reset([window + later for window in windows], frame_stride) if later else None
    starts = envs.reset(windows, frame_stride)
    frames, goals = np.stack([one.frame for one in starts]), np.stack([one.goal for one in others or starts])
    rollouts = [
        Rollout(success=False, actions=[], window=start.window, steps=0, final_error=None) for start in starts
    ]
    done, vectors = np.zeros(len(windows), dtype=bool), [one.vectors for one in starts]
    takes_done = "done" in inspect.signature(agent.act).parameters
    expected = (len(windows), *envs.action_space.shape)

    def ask() -> np.ndarray:
        flags = {"done": done.copy()} if takes_done else {}
        seen: Any = frames.copy()
        if vectors[0]:
            seen = {PIXELS: seen, **{name: np.stack([one[name] for one in vectors]) for name in vectors[0]}}
        actions = agent.act(seen, goals.copy() if goal is None else goal, **flags)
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
        if watch:
            watch(frames, goals, done)
        actions = ask()
        if isinstance(agent, TempoAgent) and agent.settings.route:
            _note_routes(rollouts, agent.routes)
        for index, step in envs.step(
            {index: actions[index] for index in np.flatnonzero(~done).tolist()}
        ).items():
            rollout, frames[index], vectors[index] = rollouts[index], step.frame, step.vectors
            rollout["actions"].append(actions[index].tolist())
            rollout["steps"] += not rollout["success"]
            rollout["success"] |= step.success
            rollout["final_error"] = step.error
            if step.score is not None:
                rollout["score"] = max(rollout.get("score", 0.0), step.score)
            held = hold and step.success and len(rollout["actions"]) < envs.budget
            done[index] = step.over and not held
            if hold:
                rollout["success_at_end"] = step.success
    if watch:
        watch(frames, goals, done)
    if takes_done:
        ask()  # an agent that learns sees the last frames too
    return rollouts


def _note_routes(rollouts: Sequence[Rollout], ways: Sequence[list[int]]) -> None:
    for rollout, way in zip(rollouts, ways, strict=True):
        routes = rollout.setdefault("routes", [])
        if not routes or routes[-1][1] != way:
            routes.append((len(rollout["actions"]), way))
