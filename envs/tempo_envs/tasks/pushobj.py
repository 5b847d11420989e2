"""PushObj: Push-T with blocks of other shapes, three of which no training episode has."""

import numpy as np

from tempo_envs.tasks.angles import angle_between, rotation
from tempo_envs.tasks.pusht import SUCCESS_ANGLE, SUCCESS_DISTANCE, PushT

SEEN, UNSEEN = ("T", "Z", "square", "small_tee"), ("L", "I", "+")
SHAPES = SEEN + UNSEEN
SYMMETRIES = {"Z": 2, "I": 2, "square": 4, "+": 4}  # how often a shape looks the same in one turn
PIVOTS = {"Z": (20, 0)}  # what it then turns about, where that is not the body's origin


class PushObj(PushT):
    """The table is bare, and the expert takes the block to a random pose. The state ends with the shape."""

    name = "PushObj"
    episode_steps = 100
    shows_target = False

    def _lay_table(self, rng: np.random.Generator, shape: str = "T") -> None:
        super()._lay_table(rng, str(rng.choice(UNSEEN if self.variant == "unseen" else SEEN)))
        self.vary_target(rng)

    def state(self) -> np.ndarray:
        return np.append(super().state(), self.scene())

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """Push-T's, with the block's position taken at the point that it turns about."""
        pivot = np.array(PIVOTS.get(SHAPES[int(state[-1])], (0, 0)))
        here, there = (np.append(one[:2], one[2:4] + rotation(one[4]) @ pivot) for one in (state, goal_state))
        return float(np.linalg.norm(here - there))

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        """Push-T's rule, with poses that look the same counted as equal."""
        folds = SYMMETRIES.get(SHAPES[int(state[-1])], 1)
        turned = abs(angle_between(state[4], goal_state[4], 2 * np.pi / folds)) < SUCCESS_ANGLE
        return turned and self.error(state, goal_state) < SUCCESS_DISTANCE

    def scene(self) -> int:
        return SHAPES.index(self._shape)
