"""Fitting the action prior to recorded episodes, and going on with the agent's own."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from tempo_agents.networks import BATCH, Mixture, descend, halved, seeded, take_step
from tempo_agents.prior.hindsight import SCALE_ROWS, Examples, Hindsight
from tempo_agents.prior.network import ActionPrior
from tempo_agents.world_models.checkpoints import under

LATENT_NOISE = 0.1  # of one block's usual change: the search also feeds it the model's imperfect latents
ONLINE_STEPS, ONLINE_RATE, MOST_OWN_EPISODES = 10, 1e-4, 2000
KEPT_ROWS = 1000


class Prior(NamedTuple):
    """The network, and some recorded episodes that keep online learning from forgetting."""

    network: ActionPrior
    kept: Hindsight

    def tensors(self) -> dict[str, Tensor]:
        weights = {f"network.{name}": one for name, one in halved(self.network).items()}
        return {**weights, **{f"kept.{name}": one for name, one in self.kept.tensors().items()}}

    @classmethod
    def from_tensors(cls, saved: Mapping[str, Tensor]) -> Self:
        kept = Hindsight.from_tensors(under("kept", saved))
        network = ActionPrior(kept.latents.shape[1], kept.blocks.shape[1])
        if (head := saved.get("network.subgoals.weight")) is not None:
            network.subgoals = nn.Linear(head.shape[1], len(head))
        network.load_state_dict(under("network", saved))
        return cls(network, kept)


def fit_prior(
    recorded: Hindsight, steps: int, seed: int, device: torch.device, start: Prior | None = None
) -> Prior:
    """By maximum likelihood on hindsight goals: a new prior, or a copy of `start` that has learned more."""
    with seeded(seed):
        network = ActionPrior(recorded.latents.shape[1], recorded.blocks.shape[1])
        sample = recorded.sample(min(SCALE_ROWS, len(recorded.latents)), np.random.default_rng(seed))
        network.set_scale(sample.before, sample.here)
    if start:
        weights = start.network.state_dict()
        network.load_state_dict({name: weights[name] for name in network.state_dict()})  # less any head
    descend("prior", network.to(device), partial(_loss, network, [recorded]), steps, seed)
    return Prior(network, recorded.first(KEPT_ROWS))


class PriorLearner:
    """Goes on training a prior, half on the kept episodes and half on the agent's own."""

    def __init__(self, prior: Prior, seed: int) -> None:
        self._prior, self._seed, self.steps = prior, seed, 0
        self._optimiser = torch.optim.AdamW(prior.network.parameters(), ONLINE_RATE, weight_decay=0)
        self._own: deque[tuple[Tensor, Tensor]] = deque(maxlen=MOST_OWN_EPISODES)

    @torch.inference_mode(False)  # the caller's loop may well have turned gradients off
    @torch.enable_grad()
    def learn(self, latents: Tensor, blocks: Tensor) -> None:
        """From one episode's latents and the standardised blocks between them."""
        self._own.append((latents, blocks))
        sources = self._prior.kept, Hindsight.of(self._own)
        for _ in range(ONLINE_STEPS):
            loss = _loss(self._prior.network, sources, np.random.default_rng([self._seed, self.steps]))
            take_step(self._prior.network, loss, self._optimiser)
            self.steps += 1

    def state(self) -> dict[str, Any]:
        parts = {"network": self._prior.network.state_dict(), "optimiser": self._optimiser.state_dict()}
        return {**parts, "own": list(self._own), "steps": self.steps}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._prior.network.load_state_dict(state["network"])
        self._optimiser.load_state_dict(state["optimiser"])
        self._own.extend(state["own"])
        self.steps = state["steps"]


def _loss(network: ActionPrior, sources: Sequence[Hindsight], rng: np.random.Generator) -> Tensor:
    drawn = [source.sample(BATCH // len(sources), rng) for source in sources]
    batch = Examples(*(torch.cat(column).to(network.centre.device) for column in zip(*drawn, strict=True)))
    here, before, goal = map(network.read, (batch.here, batch.before, batch.goal))
    noise = torch.from_numpy(rng.standard_normal((2, *here.shape), np.float32)).to(here.device)
    shift, miss = LATENT_NOISE * network.stride * noise
    features = network.features(here + shift, before + shift, batch.last, goal + miss)
    return Mixture.of(network.actions(features)).surprise(batch.block).mean()
