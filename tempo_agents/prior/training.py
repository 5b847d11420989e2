"""Fitting the action prior to recorded episodes, and going on with the agent's own."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from tempo_agents.prior.hindsight import Examples, Hindsight
from tempo_agents.prior.network import ActionPrior, Mixture
from tempo_agents.world_models.checkpoints import under

BATCH, RATE, WARMUP_STEPS, WEIGHT_DECAY = 256, 2e-3, 100, 0.05
LATENT_NOISE = 0.1  # of one block's usual change: the search also feeds it the model's imperfect latents
ONLINE_STEPS, ONLINE_RATE, MOST_OWN_EPISODES = 10, 1e-4, 2000
KEPT_ROWS, SCALE_ROWS = 1000, 10_000


class Prior(NamedTuple):
    """The network, and some recorded episodes that keep online learning from forgetting."""

    network: ActionPrior
    kept: Hindsight

    def tensors(self) -> dict[str, Tensor]:
        """Weights that half precision holds exactly, as after the offline fit, are stored in it."""
        weights = {
            f"network.{name}": one.half() if one.half().float().equal(one) else one
            for name, one in self.network.state_dict().items()
        }
        return {**weights, **{f"kept.{name}": one for name, one in self.kept.tensors().items()}}

    @classmethod
    def from_tensors(cls, saved: Mapping[str, Tensor]) -> Self:
        kept = Hindsight.from_tensors(under("kept", saved))
        network = ActionPrior(kept.latents.shape[1], kept.blocks.shape[1])
        network.load_state_dict(under("network", saved))
        return cls(network, kept)


def fit_prior(recorded: Hindsight, steps: int, seed: int, device: torch.device) -> Prior:
    """A new prior, by maximum likelihood on hindsight goals."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = ActionPrior(recorded.latents.shape[1], recorded.blocks.shape[1])
        sample = recorded.sample(min(SCALE_ROWS, len(recorded.latents)), np.random.default_rng(seed))
        network.set_scale(sample.before, sample.here)
    optimiser = torch.optim.AdamW(network.to(device).parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    for step in trange(steps, desc="prior", unit="step", disable=None, leave=False):
        decay = (1 + math.cos(math.pi * step / steps)) / 2
        optimiser.param_groups[0]["lr"] = RATE * min(1, (step + 1) / WARMUP_STEPS) * decay
        _learn(network, optimiser, [recorded], np.random.default_rng([seed, step]))
    for weight in network.parameters():  # which halves the file, and costs no success
        weight.data, weight.grad = weight.data.half().float(), None
    return Prior(network, recorded.first(KEPT_ROWS))


class PriorLearner:
    """Goes on training a prior, half on the kept episodes and half on the agent's own."""

    def __init__(self, prior: Prior, seed: int) -> None:
        self._prior, self._seed, self.steps = prior, seed, 0
        self._optimiser = torch.optim.AdamW(prior.network.parameters(), ONLINE_RATE, weight_decay=0)
        self._own: deque[tuple[Tensor, Tensor]] = deque(maxlen=MOST_OWN_EPISODES)

    def learn(self, latents: Tensor, blocks: Tensor) -> None:
        """From one episode's latents and the standardised blocks between them."""
        self._own.append((latents, blocks))
        sources = self._prior.kept, Hindsight.of(self._own)
        for _ in range(ONLINE_STEPS):
            _learn(
                self._prior.network, self._optimiser, sources, np.random.default_rng([self._seed, self.steps])
            )
            self.steps += 1

    def state(self) -> dict[str, Any]:
        parts = {"network": self._prior.network.state_dict(), "optimiser": self._optimiser.state_dict()}
        return {**parts, "own": list(self._own), "steps": self.steps}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._prior.network.load_state_dict(state["network"])
        self._optimiser.load_state_dict(state["optimiser"])
        self._own.extend(state["own"])
        self.steps = state["steps"]


@torch.inference_mode(False)  # the caller's act loop may well have turned gradients off
@torch.enable_grad()
def _learn(
    network: ActionPrior,
    optimiser: torch.optim.Optimizer,
    sources: Sequence[Hindsight],
    rng: np.random.Generator,
) -> None:
    drawn = [source.sample(BATCH // len(sources), rng) for source in sources]
    batch = Examples(*(torch.cat(column).to(network.centre.device) for column in zip(*drawn, strict=True)))
    here, before, goal, subgoal = map(network.read, (batch.here, batch.before, batch.goal, batch.subgoal))
    noise = torch.from_numpy(rng.standard_normal((2, *here.shape), np.float32)).to(here.device)
    shift, miss = LATENT_NOISE * network.stride * noise
    features = network.features(here + shift, before + shift, batch.last, goal + miss)
    loss = Mixture.of(network.actions(features)).surprise(batch.block).mean()
    # The absolute error keeps a subgoal on the likelier of two ways, not between them.
    loss = loss + nn.functional.l1_loss(network.subgoals(features), subgoal - goal)
    optimiser.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
    optimiser.step()
