"""Subgoals that the action prior's network predicts."""

import torch
from torch import Tensor, nn

from tempo_agents.prior import ActionPrior
from tempo_datasets.errors import InputError


class LearnedSubgoals:
    """Aims at the latent that recorded episodes most likely reach a few blocks on, on the way to the goal."""

    def __init__(self, prior: nn.Module) -> None:
        if not isinstance(prior, ActionPrior) or prior.components:
            raise InputError("This agent's prior predicts no subgoals. Leave out subgoals=.")
        self._prior = prior

    @torch.no_grad()
    def aim(self, latent: Tensor, goal: Tensor) -> Tensor:
        return self._prior.subgoal(latent, goal)
