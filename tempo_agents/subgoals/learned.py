"""The subgoals of a stored agent whose action prior has a head for them. No new prior gets one."""

import torch
from torch import Tensor

from tempo_agents.prior.flow import FlowPrior
from tempo_agents.prior.training import Prior
from tempo_datasets.errors import InputError


class LearnedSubgoals:
    """Aims at the latent that recorded episodes most likely reach four blocks on, on the way to the goal."""

    def __init__(self, prior: Prior | FlowPrior) -> None:
        if isinstance(prior, FlowPrior) or prior.network.subgoals is None or prior.network.components:
            raise InputError('This agent\'s prior predicts no subgoals. Fit it with subgoals="proposed".')
        self._prior, self._head = prior.network, prior.network.subgoals
        self._block_width = prior.kept.blocks.shape[1]

    @torch.no_grad()
    def aim(self, latent: Tensor, goal: Tensor) -> Tensor:
        here, last = self._prior.read(latent), latent.new_zeros(self._block_width)
        features = self._prior.features(here, here, last, self._prior.read(goal))
        return goal + self._prior.spread * self._head(features)
