"""Small networks that several stages share, and the loop that fits one to frozen latents."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from tempo_agents.muon import optimisers_for

WIDTH, BATCH, RATE, WARMUP_STEPS, WEIGHT_DECAY = 256, 256, 2e-3, 100, 0.05
MUON_BATCH, MUON_RATE = 1024, 4e-3  # its step costs as much as such a batch does
MODES, LOG_STD_RANGE = 4, (-3.0, 1.0)
TIME_WAVES, LATEST = 4, 0.7  # past that time, a flow's loss gains no more weight
SMOOTH = 0.1  # under which a sharp loss is squared after all


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Two hidden layers of SiLU units."""
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, outputs)
    )


class Residual(nn.Module):
    """An MLP of pre-norm residual blocks. A second input may be added to the first layer's output."""

    def __init__(self, inputs: int, outputs: int, blocks: int = 2) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
            for _ in range(blocks)
        )
        self.last = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, outputs))

    def forward(self, values: Tensor, added: Tensor | float = 0.0) -> Tensor:
        hidden = self.first(values) + added
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden)


class Flow(nn.Module):
    """Conditional flow matching on straight paths from noise. The network predicts the path's end."""

    def __init__(self, conditions: int, values: int) -> None:
        super().__init__()
        self.values = values
        self.reader = nn.Sequential(nn.Linear(conditions, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
        self.network = Residual(values + TIME_WAVES, values)

    def _end(self, point: Tensor, time: Tensor, read: Tensor) -> Tensor:
        waves = (math.pi * time * torch.arange(1, TIME_WAVES + 1, device=point.device)).cos()
        return self.network(torch.cat([point * time, waves], -1), read)

    def errors(
        self, condition: Tensor, values: Tensor, rng: np.random.Generator, sharp: bool = False
    ) -> Tensor:
        """Each value's loss. A `sharp` one favours early times, and is not squared, so outliers blur less."""
        time = torch.from_numpy(rng.random((len(values), 1), np.float32)).to(values.device)
        time = time.square() if sharp else time
        end = self._end(normal_like(values, rng).lerp(values, time), time, self.reader(condition))
        squares = (end - values).square()
        return ((squares + SMOOTH**2).sqrt() if sharp else squares) / (1 - time.clamp(max=LATEST))

    def sample(self, condition: Tensor, noise: Tensor, steps: int) -> Tensor:
        """By Euler steps, from `(..., S, values)` noise, for `(..., conditions)`."""
        read, point = self.reader(condition)[..., None, :], noise
        for now, then in pairwise(step / steps for step in range(steps + 1)):
            seen = point if now else point[..., :1, :]  # at time 0 the network is blind to the noise
            end = self._end(seen, torch.full_like(seen[..., :1], now), read)
            point = point + (then - now) / (1 - now) * (end - point)
        return point


class Mixture(NamedTuple):
    """A mixture of K diagonal Gaussians over N values."""

    logits: Tensor  # (..., K)
    means: Tensor  # (..., K, N)
    log_stds: Tensor

    @classmethod
    def of(cls, outputs: Tensor) -> "Mixture":
        outputs, (low, high) = outputs.unflatten(-1, (MODES, -1)), LOG_STD_RANGE
        means, raw = outputs[..., 1:].chunk(2, dim=-1)
        return cls(outputs[..., 0], means, low + (high - low) * (raw + 1).sigmoid())

    def surprise(self, values: Tensor) -> Tensor:
        """The negative log-likelihood for each of the N values, less a constant."""
        scaled = (values[..., None, :] - self.means) * (-self.log_stds).exp()
        each = self.logits.log_softmax(-1) - (scaled.square() / 2 + self.log_stds).sum(-1)
        return -each.logsumexp(-1) / values.shape[-1]

    def draw(self, gumbel: Tensor | float = 0.0, normal: Tensor | float = 0.0) -> Tensor:
        """The sample that this noise stands for. With none, it is the likeliest Gaussian's mean."""
        chosen = (self.logits + gumbel).argmax(-1)[..., None, None]
        mean, log_std = (one.take_along_dim(chosen, dim=-2)[..., 0, :] for one in (self.means, self.log_stds))
        return mean + log_std.exp() * normal


def normal_like(values: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(values.shape, np.float32)).to(values.device)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For building a network, without moving the caller's random stream."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@torch.inference_mode(False)  # the caller's loop may well have turned gradients off
@torch.enable_grad()
def descend(
    name: str,
    network: nn.Module,
    loss: Callable[[np.random.Generator], Tensor],
    steps: int,
    seed: int,
    muon: bool = False,
) -> None:
    """By AdamW or Muon. Each step has a random stream of its own."""
    matrices = [one for one in network.parameters() if muon and one.ndim > 1]
    optimisers = optimisers_for(network, matrices, weight_decay=WEIGHT_DECAY, fused=True).values()
    for step in trange(steps, desc=name, unit="step", disable=None, leave=False):
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = cosine_rate(MUON_RATE if muon else RATE, step, steps)
        take_step(network, loss(np.random.default_rng([seed, step])), *optimisers)
    round_to_half(network)


def batch_size(muon: bool) -> int:
    """The examples in a step of `descend`."""
    return MUON_BATCH if muon else BATCH


def cosine_rate(peak: float, step: int, steps: int, warmup: int = WARMUP_STEPS) -> float:
    """A learning rate that rises for `warmup` steps, under a cosine decay."""
    return peak * min(1, (step + 1) / warmup) * ((1 + math.cos(math.pi * step / steps)) / 2)


def take_step(network: nn.Module, loss: Tensor, *optimisers: torch.optim.Optimizer) -> None:
    network.zero_grad()
    loss.backward()
    # A CPU's default is the slow loop, and MPS has no other.
    nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=loss.device.type == "cpu" or None)
    for optimiser in optimisers:
        optimiser.step()


def round_to_half(network: nn.Module) -> None:
    """It halves the network's file, and costs no success."""
    for weight in network.parameters():
        weight.data, weight.grad = weight.data.half().float(), None


def halved(network: nn.Module) -> dict[str, Tensor]:
    """Its tensors, in half precision where that holds them exactly."""
    return {
        name: one.half()
        if one.dtype == torch.float32 and one.ndim > 1 and one.half().float().equal(one)
        else one
        for name, one in network.state_dict().items()
    }


class Sized(nn.Module):
    """A network that stores its constructor's arguments, so that its tensors alone rebuild it."""

    def __init__(self, *sizes: int) -> None:
        super().__init__()
        self.register_buffer("sizes", torch.tensor(sizes))

    def tensors(self) -> dict[str, Tensor]:
        return halved(self)

    @classmethod
    def from_tensors(cls, saved: Mapping[str, Tensor]) -> Self:
        network = cls(*saved["sizes"].tolist())
        network.load_state_dict(saved)
        return network


class Reader(nn.Module):
    """Standardises latents for a network. Their first `core` values sum up the rest, and serve as goals."""

    centre: Tensor
    spread: Tensor
    stride: Tensor  # the usual size of the core's change in one block

    def __init__(self, latent_dim: int, core: int) -> None:
        super().__init__()
        self.core, self.width = core, latent_dim + 3 * core
        for name, value in (("centre", torch.zeros(latent_dim)), ("spread", torch.ones(latent_dim))):
            self.register_buffer(name, value)
        self.register_buffer("stride", torch.ones(()))

    def set_scale(self, latents: Tensor, later: Tensor) -> None:
        """By `(N, D)` recorded latents, and those one block `later`."""
        self.centre.copy_(latents.mean(0))
        for part in (slice(self.core), slice(self.core, None)):
            self.spread[part] = (latents - self.centre)[:, part].square().mean().sqrt().clamp(min=1e-6)
        self.stride.copy_(
            (self(later) - self(latents))[:, : self.core].square().mean().sqrt().clamp(min=1e-6)
        )

    def forward(self, latents: Tensor) -> Tensor:
        return (latents - self.centre) / self.spread

    def situation(self, here: Tensor, before: Tensor, goal: Tensor) -> Tensor:
        """`width` values, from three latents that have been read."""
        core, before, goal = (one[..., : self.core] for one in (here, before, goal))
        return torch.cat([here, (core - before) / self.stride, goal, goal - core], -1)
