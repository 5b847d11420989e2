"""TEMPO inside stable-worldmodel: a cost for their solvers, and our agent as a policy for their `World`."""

from typing import Any

import numpy as np
import torch
from stable_worldmodel.policy import BasePolicy
from torch import Tensor, nn

from tempo_agents.agent import TempoAgent
from tempo_agents.planning import TempoCost
from tempo_agents.world_models.patch.prejepa import PreJepaWorldModel
from tempo_agents.world_models.wrapped import SwmWorldModel
from tempo_datasets.errors import InputError

__all__ = ["PreJepaWorldModel", "SwmWorldModel", "TempoCostable", "TempoObjective", "TempoPolicy"]


class TempoObjective(nn.Module):
    """TEMPO's cost at the agent's `weight`, for `ShootingCostEvaluator` and `WeightedSum`.

    The agent must have been fitted to the weights that the evaluator rolls out.
    """

    def __init__(self, agent: TempoAgent) -> None:
        super().__init__()
        self.metric, self.weight = agent.with_settings().metric.requires_grad_(False), agent.settings.weight

    def forward(self, info_dict: dict[str, Any]) -> Tensor:
        """The cost of each candidate that has been rolled out."""
        end, goal = info_dict["predicted_emb"][:, :, -1:].float(), info_dict["goal_emb"][:, -1].float()
        if end.shape[3:] != (self.metric.latent_dim,):
            raise InputError(
                f"The agent's latents have {self.metric.latent_dim} values, and this model's have the shape "
                f"{tuple(end.shape[3:])}. Fit an agent to this model, with SwmWorldModel."
            )
        return TempoCost(self.metric.to(end.device), self.weight)(end, end[..., :0], goal)


class TempoCostable(nn.Module):
    """A stable-worldmodel model with TEMPO's cost, for the solvers of their PyPI wheel."""

    def __init__(self, model: Any, agent: TempoAgent) -> None:
        super().__init__()
        self.model, self.objective = model, TempoObjective(agent)

    def criterion(self, info_dict: dict[str, Any], action_candidates: Tensor | None = None) -> Tensor:
        """TEMPO's cost of candidates that have been rolled out."""
        return self.objective(info_dict)

    def get_cost(self, info_dict: dict[str, Any], action_candidates: Tensor) -> Tensor:
        """Roll the candidates out, and give TEMPO's cost of each."""
        if hasattr(self.model, "split_embedding"):
            return self._split_cost(info_dict, action_candidates)
        if "goal_emb" not in info_dict:  # a solver passes the same dict in every iteration
            with torch.no_grad():
                info_dict["goal_emb"] = self.model.encode({"pixels": info_dict["goal"][:, 0]})["emb"]
        return self.criterion(self.model.rollout(info_dict, action_candidates))

    def _split_cost(self, info_dict: dict[str, Any], action_candidates: Tensor) -> Tensor:
        """For PreJEPA: its own distance, with any proprioception, and F_phi on the pixel tokens."""
        own, metric, weight = (
            self.model.get_cost(info_dict, action_candidates),
            self.objective.metric,
            self.objective.weight,
        )
        end, goal = (
            info_dict[name][:, :, -1].flatten(2) for name in ("predicted_pixels_emb", "pixels_goal_emb")
        )
        temporal = TempoCost(metric.to(end.device), 1)(end[:, :, None], end[..., :0], goal[:, 0])
        return (1 - weight) * own + weight * temporal / metric.latent_dim  # its distance is a mean


class TempoPolicy(BasePolicy):
    """Our agent as a policy for `World.set_policy`. It reads `pixels` and `goal`, and no state."""

    def __init__(self, agent: TempoAgent) -> None:
        super().__init__()
        self.type, self.agent = "tempo", agent

    def set_env(self, env: Any) -> None:
        """Attach the vector env, and end any episodes."""
        self.env, self._steps = env, np.full(env.num_envs, -1)
        self.agent.reset()

    def get_action(self, info_dict: dict[str, Any], **_: Any) -> np.ndarray:
        """The next action for each env."""
        if "goal" not in info_dict:
            raise InputError("This World gives no goal frame. Evaluate from a data set, which supplies one.")
        frames, goals = (np.asarray(info_dict[name])[:, -1] for name in ("pixels", "goal"))
        flag = {name: np.reshape(info_dict[name], -1) for name in ("step_idx", "terminated", "truncated")}
        done = flag["terminated"].astype(bool) | flag["truncated"].astype(bool)
        # A start from a data set carries its row's step_idx, so 0 does not mark every first frame.
        first = (flag["step_idx"] != self._steps) & ~done
        self._steps = np.where(first, 0, self._steps) + 1
        return self.agent.act(frames, goals, first=first, done=done).reshape(self.env.action_space.shape)
