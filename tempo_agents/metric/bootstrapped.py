"""A fewest-steps distance, learned by bootstrapping. The paper leaves such a distance to future work."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tempo_agents.metric.buffer import Track
from tempo_agents.metric.components import WIDEST_LATENT
from tempo_agents.metric.own_goal import OwnGoal
from tempo_agents.metric.value import fit_value, log_value
from tempo_agents.networks import BATCH, Residual
from tempo_datasets.errors import require_at_most

# Times are in units of kappa steps.
DISCOUNT, EXACT_WITHIN, MEAN_GOAL = 0.86, 2, 5
STRANGERS = 0.25  # the share of goals from other episodes, which only joining episodes can reach
EXPECTILE = 0.85  # the weight of a way that is quicker than expected
SLOW_RATE, NOISE = 0.01, 0.05


class Bootstrapped(nn.Module):
    """A goal-conditioned value function, as in implicit Q-learning with n-step targets, read as a distance.

    It predicts a discount to the power of the steps left. Its loss favours the quickest recorded ways, and
    its targets join the ways of different episodes. It learns offline only.

    Attributes:
        own_goal: A finer distance to the examples of the agent's own goal, where it has learned one.
    """

    broadcasts = True
    displacement: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, latent_dim: int, kappa: int = 25, max_gap: int = 75, components: int | None = None):
        """With `components`, it reads only so many of the latent's first values."""
        super().__init__()
        self.latent_dim, self.kappa, self.max_gap, self.components = latent_dim, kappa, max_gap, components
        require_at_most(
            WIDEST_LATENT, **{"The latent of a bootstrapped distance": (read := components or latent_dim)}
        )
        self.network = Residual(4 * read, 1).requires_grad_(False)
        self.own_goal: OwnGoal | None = None
        for name, value in (("displacement", 1.0), ("centre", torch.zeros(read)), ("spread", 1.0)):
            self.register_buffer(name, torch.as_tensor(value))

    def distance(self, here: Tensor, goal: Tensor) -> Tensor:
        """From `here` to `goal`, in units of `kappa` steps."""
        if not (own_goal := self.own_goal):
            return self._to_any_goal(here, goal)
        own = own_goal.has(goal)
        found = own_goal(here).where(own, 0)

        def mixed(found: Tensor) -> Tensor:
            return found.where(own, self._to_any_goal(here, goal))

        if torch.compiler.is_exporting():
            return torch.cond(own.all(), lambda found: found.clone(), mixed, (found,))
        return found if own.all() else mixed(found)

    def _to_any_goal(self, here: Tensor, goal: Tensor) -> Tensor:
        pairs = _pairs(*torch.broadcast_tensors(self._read(here), self._read(goal)))
        return log_value(self.network, pairs) / math.log(DISCOUNT)

    def _read(self, latents: Tensor) -> Tensor:
        return (latents[..., : len(self.centre)] - self.centre) / self.spread

    def set_scale(self, latents: Tensor) -> None:
        """By `(N, D)` recorded latents."""
        read = latents[:, : len(self.centre)]
        self.centre.copy_(read.mean(0))
        self.spread.copy_((read - read.mean(0)).square().mean().sqrt())

    def fit(self, tracks: Sequence[Track], steps: int, seed: int) -> None:
        """Train it on encoded episodes, from the weights that it has."""
        latents = self._read(torch.cat([one.latents for one in tracks]).to(self.centre.device))
        left = np.concatenate([np.arange(len(one.latents))[::-1] for one in tracks])
        starts, unit = np.flatnonzero(left), self.kappa / tracks[0].stride  # rows in kappa steps

        def batch(rng: np.random.Generator, value: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
            rows, strangers = rng.choice(starts, BATCH), rng.random(BATCH) < STRANGERS
            means = np.where(rng.random(BATCH) < 0.25, EXACT_WITHIN / 2, MEAN_GOAL) * unit
            gaps = np.minimum(rng.exponential(means).astype(int), left[rows])
            goals = np.where(strangers, rng.integers(len(left), size=BATCH), rows + gaps)
            hops = np.minimum(np.where(strangers, left[rows], gaps), max(1, round(EXACT_WITHIN * unit)))
            noise = torch.from_numpy(rng.standard_normal((2, BATCH, latents.shape[1]), np.float32))
            here, goal = torch.stack([latents[rows], latents[goals]]) + NOISE * noise.to(latents.device)
            arrived = torch.from_numpy(rows + hops == goals).to(latents.device)
            onward = value(_pairs(latents[rows + hops], latents[goals])).masked_fill(arrived, 1)
            return _pairs(here, goal), latents.new_tensor(DISCOUNT ** (hops / unit)) * onward

        fit_value("distance", self.network, batch, EXPECTILE, SLOW_RATE, steps, seed)


def _pairs(here: Tensor, goal: Tensor) -> Tensor:
    return torch.cat([here, goal, goal - here, (goal - here).abs()], -1)
