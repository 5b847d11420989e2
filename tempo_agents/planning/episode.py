"""What the agent remembers of one env's present episode."""

import hashlib
from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tempo_agents.metric.buffer import OWN_CAPACITY


class Leg(NamedTuple):
    """One plan's part of a route."""

    way: list[int]  # landmarks, from here to the goal
    hops: int  # how far along it this plan should get
    aim: Tensor
    block: np.ndarray | None = None  # to execute in place of a plan
    repeats: int = 0


class Moment(NamedTuple):
    latent: Tensor
    block: Tensor  # the one that led here
    frame: np.ndarray | None


class EpisodeMemory:
    def __init__(self, frame: np.ndarray, goal: np.ndarray, goal_latent: Tensor, seed: int) -> None:
        self.goal, self.goal_latent = goal.copy(), goal_latent
        stream = hashlib.sha256(f"{seed}:".encode() + frame.tobytes() + goal.tobytes()).digest()
        self.generator = torch.Generator().manual_seed(int.from_bytes(stream[:7]))
        self.step = 0
        self.over = False
        self.context: list[Tensor] = []  # the last C latents, a block apart
        self.past_blocks: list[Tensor] = []  # the C - 1 blocks between them
        self.queue: deque[np.ndarray] = deque()  # planned actions still to execute
        self.warm_start: Tensor | None = None
        self.leg: Leg | None = None
        self.hops: int | None = None  # to aim ahead, once a plan has fallen short
        self.fewest_steps, self.fruitless_plans = np.inf, 0  # along a route
        self.recorded: deque[Moment] = deque(maxlen=OWN_CAPACITY)
        self._executed: list[np.ndarray] = []

    def observe(self, latent: Tensor, context_length: int, block_width: int) -> None:
        """Take in the frame that ends a block. Before the first, the scene counts as held still."""
        if not self.context:
            self.context = [latent] * context_length
            self.last_block = latent.new_zeros(block_width)
            self.past_blocks = [self.last_block] * (context_length - 1)
            return
        self.last_block = block = torch.from_numpy(np.concatenate(self._executed)).to(latent.device)
        self.context, self.past_blocks = [*self.context, latent][1:], [*self.past_blocks, block][1:]
        self._executed.clear()

    def redirect(self, goal: np.ndarray, goal_latent: Tensor, block: int) -> None:
        """Take a new goal. The old plan ends with the present block, where the next frame is read."""
        self.goal, self.goal_latent, self.warm_start = goal.copy(), goal_latent, None
        self.leg, self.fewest_steps = None, np.inf
        self.queue = deque(list(self.queue)[: -self.step % block])

    def next_action(self) -> np.ndarray:
        self._executed.append(self.queue.popleft())
        self.step += 1
        return self._executed[-1]
