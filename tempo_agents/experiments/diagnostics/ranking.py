"""Appendix J: execute many candidate plans from one state, and see which cost ranked their success."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.arms import plain_options
from tempo_agents.experiments.diagnostics.probes import Figures, rank_correlation
from tempo_agents.experiments.rollouts import roll_out
from tempo_agents.experiments.statistics import paired_difference
from tempo_agents.planning import Settings
from tempo_envs.batch import EnvBatch
from tempo_envs.simulator import bounds_of

TOP = 5
COSTS = ("latent", "temporal")


class Trial(TypedDict):
    """One window, with a value for each candidate."""

    latent: list[float]
    temporal: list[float]
    realised: list[float]  # the latent distance to the goal of the frame that the plan really ended in
    success: list[bool]


def run_trial(agent: TempoAgent, envs: EnvBatch, window: int, candidates: int, iteration: int) -> Trial:
    """The candidates are of the flat planner's population at `iteration`."""
    flat = agent.with_settings(weight=0, cost=None, **{"search": None, **plain_options(agent)})
    scored: list[Tensor] = []

    def noted(path: Tensor, plans: Tensor, goal: Tensor) -> Tensor:
        scored[:] = path[:1, :candidates], plans[:1, :candidates], goal[:1]
        return flat.cost(path, plans, goal)

    (start,) = envs.reset([window])
    flat.with_settings(cost=noted, weight=Settings.weight, iterations=iteration).plan(start.frame, start.goal)
    with torch.no_grad():
        latent, temporal = (torch.as_tensor(one.cost(*scored))[0].tolist() for one in (flat, agent))
    low, high = bounds_of(envs.action_space)
    plans = scored[1][0].reshape(len(latent), -1, len(low)).cpu().numpy().clip(low, high)
    executor = _PlanThenPursue(flat, plans)
    rollouts = roll_out(executor, envs, [window] * len(plans))
    realised = (flat.encode(executor.plan_ends) - scored[2]).norm(dim=1).tolist()
    return Trial(
        latent=latent, temporal=temporal, realised=realised, success=[one["success"] for one in rollouts]
    )


class _PlanThenPursue:
    def __init__(self, agent: TempoAgent, plans: np.ndarray) -> None:
        self._agent, self._plans = agent, plans

    def reset(self) -> None:
        self._step = 0

    def act(self, obs: np.ndarray, goal: np.ndarray, done: Any = None) -> np.ndarray:
        if not self._step:
            self._agent.begin(obs, goal, self._plans)
        if self._step <= self._plans.shape[1]:
            self.plan_ends = obs
        self._step += 1
        return self._agent.act(obs, goal, done=done)


def ranking_figures(trials: Sequence[Trial]) -> Figures:
    """Tables 12 and 13, with shares in percent. A correlation is the mean over the windows that define it."""
    columns: list[dict[str, Any]] = [
        {name: np.array(one, float) for name, one in trial.items()} for trial in trials
    ]

    def mean_rho(cost: str, outcome: str, sign: int) -> float | None:
        found = [rank_correlation(sign * one[cost], one[outcome]) for one in columns]
        return float(np.mean(known)) if (known := [rho for rho in found if rho is not None]) else None

    def top(name: str, sign: int = 1) -> np.ndarray:
        best = (one["success"][np.argsort(sign * one[name], kind="stable")[:TOP]] for one in columns)
        return np.array([some.mean() for some in best])

    return {
        "windows": len(trials),
        "mixed_windows": sum(0 < one["success"].mean().item() < 1 for one in columns),
        "success": 100 * float(np.mean([one["success"] for one in columns])),
        "realised_rho": mean_rho("latent", "realised", 1),
        **{f"{cost}_rho": mean_rho(cost, "success", -1) for cost in COSTS},
        **{f"{cost}_top": 100 * float(top(cost).mean()) for cost in COSTS},
        "best_top": 100 * float(top("success", -1).mean()),
        # A window's candidates share its episode, so it counts once.
        "lead": list(paired_difference(top("temporal"), top("latent"))),
    }
