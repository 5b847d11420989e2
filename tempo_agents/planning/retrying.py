"""`retry=True`: when the world model is surprised, as by a missed grasp, take back the last moves.

Recordings of things going well never show the way on from a mishap, but they do from just before it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.actions import ActionStats

# A surprise is an error over this share of the arrival radius, and this multiple of the episode's mean one.
# Under a shift every error is large, and the second keeps the agent from always backing off.
SURPRISE, OVER_USUAL = 0.45, 2.0
TAKEN_BACK, BACKING, ONWARD = 4, 3, 3  # blocks: that are undone, that undo them, and between two retreats


class Trail(NamedTuple):
    """An episode's latest moves. It is all tensors, so that an export can carry it."""

    moves: Tensor  # (TAKEN_BACK, axes): each block's summed actions
    owed: Tensor  # the sum that would undo them
    backing: Tensor  # the blocks of a retreat that are left
    onward: Tensor  # the blocks since the last retreat
    errors: Tensor  # the sum of the model's errors, and their count


class Retrying:
    """It needs actions that add up, as velocities and offsets do."""

    def __init__(self, model: FrozenModel, actions: ActionStats, radius: float) -> None:
        self._model, self._limit, self._steps = model, SURPRISE * radius, model.model.action_block
        self._low, self._high = torch.tensor([actions.low, actions.high], device=model.device).float()
        axes = len(actions.low)
        self.start = Trail(*(self._low.new_zeros(shape) for shape in ((TAKEN_BACK, axes), axes, 1, 1, 2)))

    def after(self, trail: Trail, context: Tensor, blocks: Tensor, latent: Tensor) -> Trail:
        """Once the last of `(C, A)` blocks, which each follow a latent of `context`, has led to `latent`."""
        predicted = self._model.rollout(context[None], blocks[None, :-1], blocks[None, None, -1:])
        error, move = (predicted.flatten() - latent).norm(), blocks[-1].view(self._steps, -1).sum(0)
        ahead = trail.backing == 0
        moves, onward = torch.cat([trail.moves[1:], move[None]]) * ahead, (trail.onward + 1) * ahead
        unusual = error * trail.errors[1] > OVER_USUAL * trail.errors[0]
        surprised = (onward >= ONWARD) & (error > self._limit) & unusual
        return Trail(
            moves,
            (-moves.sum(0)).where(ahead, trail.owed - move),
            (BACKING * surprised.float()).where(ahead, trail.backing - 1),
            onward,
            trail.errors + torch.stack([error, torch.ones_like(error)]) * ahead,
        )

    def way_back(self, trail: Trail) -> Tensor:
        """The `(steps, axes)` actions of a retreat's next block."""
        action = trail.owed / (self._steps * trail.backing.clamp(min=1))
        return action.clamp(self._low, self._high).expand(self._steps, -1)
