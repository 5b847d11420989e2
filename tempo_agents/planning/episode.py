"""What the agent remembers of one env's present episode."""

import copy
import hashlib
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tempo_agents.planning.retrying import Trail

Examples = tuple[np.ndarray, ...]  # frames of one finished state
Steps = tuple[Examples, ...]  # states to reach one after another: a goal, whatever form it was given in


class Decision(NamedTuple):
    """The record of one search."""

    step: int
    here: Tensor  # (D,)
    target: Tensor
    blocks: Tensor  # (H, A), the plan
    path: Tensor  # (H, D), what the model predicts of it
    search: Tensor  # the lowest cost so far, after each call of the cost
    at_goal: bool  # whether the target is the goal, and not a subgoal


class EpisodeMemory:
    """The recent latents and actions, the goal, and the plan that is under way.

    Each stage's own state for the episode is held here and read by that stage alone.
    """

    def __init__(self, frame: np.ndarray, goal: Steps, seed: int) -> None:
        stream = hashlib.sha256(f"{seed}:".encode() + frame.tobytes() + goal[0][0].tobytes()).digest()
        self.generator = torch.Generator().manual_seed(int.from_bytes(stream[:7]))
        self.goal, self.passed = goal, 0  # how many of its steps have been reached
        self.step = 0
        self.over = False
        self.context: list[Tensor] = []  # the last C latents, a block apart
        self.blocks: list[Tensor] = []  # the block that led to each
        self.queue: deque[np.ndarray] = deque()  # planned actions still to execute
        self.opening: deque[np.ndarray] = deque()  # to execute before those, in the env's units
        self.decisions: list[Decision] | None = None  # kept only where someone asks for them
        self.trail: Trail | None = None  # for `retry`
        self.moves: Mapping[int, tuple[float, ...]] = {}  # of its cameras, for `register`
        self._executed: list[np.ndarray] = []

    @property
    def examples(self) -> Examples:
        """The frames of the step of its goal that it has come to."""
        return self.goal[self.passed]

    @property
    def retreat(self) -> Trail | None:
        """Its trail, while it takes moves back."""
        return self.trail if self.trail and self.trail.backing else None

    def set_goal(self, latents: Tensor, subgoals: Any, block: int) -> None:
        """Turn to the present examples. Any old plan ends with this block, where the next frame is read."""
        self.goal_latents, self.goal_latent, self.target = latents, latents[0], latents[0]
        self.subgoals, self.path = subgoals, list[int]()
        self.search_memory: dict[str, Any] = {}
        self.queue, self.opening = (
            deque(islice(one, -self.step % block)) for one in (self.queue, self.opening)
        )

    def observe(self, latent: Tensor, context_length: int, block_width: int) -> None:
        """Take in the frame that ends a block. Before the first, the scene counts as held still."""
        if not self.context:
            self.context, self.blocks = (
                [latent] * context_length,
                [latent.new_zeros(block_width)] * context_length,
            )
            return
        block = torch.from_numpy(np.concatenate(self._executed)).to(latent.device)
        self.context, self.blocks = [*self.context[1:], latent], [*self.blocks[1:], block]
        self._executed.clear()

    def next_action(self, position: np.ndarray) -> np.ndarray:
        """In the env's units. A plan's actions are offsets from `position`."""
        action = self.opening.popleft() - position if self.opening else self.queue.popleft()
        self.took([action])
        return action + position

    def took(self, actions: Sequence[np.ndarray]) -> None:
        self._executed.extend(actions)
        self.step += len(actions)

    def after(self, block: np.ndarray) -> "EpisodeMemory":
        """A copy that has taken `block` since its last frame."""
        ahead = copy.copy(self)
        ahead._executed = []
        ahead.took(list(block))
        return ahead
