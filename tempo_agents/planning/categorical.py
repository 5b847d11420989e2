"""The search for discrete actions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tempo_agents.planning.cem import CEM, draw_noise
from tempo_agents.planning.problem import Problem

SMOOTHING = 0.3  # the share of the old distribution that stays, or a few elites would end the search
HOLD_SHARE = 0.5  # of the first candidates hold one choice through each block, and so go further


@dataclass(frozen=True)
class CategoricalCEM:
    """The cross-entropy method with a categorical distribution for each step. It returns its best plan."""

    sizes: CEM
    choices: int  # on the axis that has most

    def __call__(self, problem: Problem) -> Tensor:
        (low, high), samples = problem.bounds, self.sizes.samples
        options = torch.arange(self.choices, device=low.device)
        allowed = (options <= (high - low)[:, None]).float()
        shares = (allowed / allowed.sum(-1, keepdim=True)).expand(
            len(problem.target), problem.horizon, -1, -1
        )
        kept, kept_costs = (
            shares.new_zeros(len(shares), 0, *shares.shape[1:3]),
            shares.new_zeros(len(shares), 0),
        )
        for iteration in range(self.sizes.iterations):
            uniform = torch.special.ndtr(
                draw_noise((samples, *shares.shape[1:3]), problem.generators, low.device)
            )
            if not iteration:
                held = round(HOLD_SHARE * samples)
                first = uniform[:, :held, :, : problem.action_dim]
                uniform[:, :held] = first.repeat(1, 1, 1, len(low) // problem.action_dim)
            drawn = (uniform[..., None] > shares.cumsum(-1)[:, None]).sum(-1).float().minimum(high - low)
            costs = torch.cat([kept_costs, problem.score(low + drawn)], 1)
            kept_costs, best = costs.topk(self.sizes.elites, dim=1, largest=False)
            kept = torch.cat([kept, drawn], 1).take_along_dim(best[:, :, None, None], dim=1)
            shares = (kept[..., None] == options).float().mean(1).lerp(shares, SMOOTHING)
        return low + kept[:, 0]
