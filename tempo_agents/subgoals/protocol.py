"""What the agent asks of a stage that chooses subgoals."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor


class Subgoal(NamedTuple):
    """A latent to plan toward, with what else a stage may have to say.

    Attributes:
        latent: The `(D,)` target.
        path: The landmarks from here to the goal, which `agent.routes` shows.
        actions: `(steps, action_dim)` actions, in whole blocks, to execute in place of a plan.
    """

    latent: Tensor
    path: Sequence[int] = ()
    actions: np.ndarray | None = None


class Subgoals(Protocol):
    """The stage that chooses a target before each plan.

    One that keeps state defines `start(generator)`, which returns a new object with `aim` for each episode.
    """

    def aim(self, latent: Tensor, goal: Tensor, /) -> Tensor | Subgoal:
        """From the present `(D,)` latent and the goal's to the target."""


class TheGoal:
    """The paper's choice: every plan aims at the goal itself."""

    def aim(self, latent: Tensor, goal: Tensor) -> Tensor:
        return goal
