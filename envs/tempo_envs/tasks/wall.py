"""Wall and WallRandom: a point, a wall and a door, on a 65 x 65 floor."""

from functools import lru_cache
from itertools import pairwise, product
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from tempo_datasets.errors import require_between, require_choice
from tempo_envs.simulator import Simulator, Snapshot, Window

SIDE, FRAME, BORDERS, DOT_SIGMA = 65, 224, (4, 60), 1.7
WALL_HALF_WIDTH, DOOR_HALF_HEIGHT = 3, 4
STOP_SHORT = 0.05
SUCCESS_DISTANCE = 4.5
HEADING_CONCENTRATION, STEP_MEAN, STEP_STD, STEP_RANGE = 5.0, 1.0, 0.4, (0.2, 1.8)
CROSSWALL_MARGIN = 3.4  # from the wall's faces and the borders
MOST_SEVERITY = 4

Layout = tuple[int, int]  # the wall's x and the door's y
_LAYOUTS: list[Layout] = list(product(range(20, 45), range(10, 55)))
UNSEEN_LAYOUTS = [layout for layout in _LAYOUTS if min(layout) >= 28 and max(layout) <= 36]
SEEN_LAYOUTS = [layout for layout in _LAYOUTS if layout not in UNSEEN_LAYOUTS]


class Wall(Simulator):
    """The state is the point's position, and the layout."""

    name = "Wall"
    episode_steps = 50

    def __init__(self, **view: Any) -> None:
        super().__init__(**view)
        self.action_space = gym.spaces.Box(-STEP_RANGE[1], STEP_RANGE[1], (2,), np.float32)
        self.begin(0)

    @property
    def layouts(self) -> list[Layout]:
        return [(32, 30)]

    def begin(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._layout = self.layouts[rng.integers(len(self.layouts))]
        self._heading = rng.uniform(-np.pi, np.pi)
        self._at = rng.uniform(*BORDERS, 2)
        while _in_wall(self._at, self._layout):
            self._at = rng.uniform(*BORDERS, 2)

    def restore(self, snapshot: Snapshot) -> bool:
        x, y, wall, door = snapshot.state
        self._at, self._layout = np.array([x, y]), (int(wall), int(door))
        return False

    def advance(self, action: np.ndarray) -> bool:
        move = self.factors.get("action_scale", 1.0) * action.astype(np.float64)
        if length := float(np.linalg.norm(move)):
            free = min(_way_to(box, self._at, move / length) for box in _obstacles(self._layout))
            self._at = self._at + move * np.clip((free - STOP_SHORT) / length, 0, 1)
        return False

    def draw(self) -> np.ndarray:
        across, down = np.exp(-np.square(np.arange(SIDE) - self._at[:, None]) / (2 * DOT_SIGMA**2))
        dot, floor = np.outer(down, across), _floor(self._layout)
        red, others = floor + (255 - floor) * dot, floor * (1 - dot)
        return cv2.resize(np.stack([red, others, others], axis=-1).round().astype(np.uint8), (FRAME, FRAME))

    def state(self) -> np.ndarray:
        return np.array([*self._at, *self._layout])

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """In units of the floor."""
        return float(np.linalg.norm(state[:2] - goal_state[:2]))

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return self.error(state, goal_state) < SUCCESS_DISTANCE

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        """A random walk."""
        self._heading = rng.vonmises(self._heading, HEADING_CONCENTRATION)
        length = rng.normal(STEP_MEAN, STEP_STD)
        while not STEP_RANGE[0] <= length <= STEP_RANGE[1]:
            length = rng.normal(STEP_MEAN, STEP_STD)
        return length * np.array([np.cos(self._heading), np.sin(self._heading)])

    def shifted_factors(self, shift: str, severity: float) -> dict[str, float]:
        require_choice("factor shift", shift, ["doubled_actions"])
        require_between(0, MOST_SEVERITY, **{f"The severity of {shift}": severity})
        return {"action_scale": 1 + severity}

    def variant_window(self, variant: str, seed: int) -> Window:
        """Cross-wall: a start and a goal on opposite sides, joined by a straight walk through the door."""
        require_choice("variant", variant, ["crosswall"])
        self.begin(seed)
        rng, (wall, door) = np.random.default_rng([seed, 1]), self._layout
        low, high = BORDERS[0] + CROSSWALL_MARGIN, BORDERS[1] - CROSSWALL_MARGIN
        left, right = wall + np.array([-1, 1]) * (WALL_HALF_WIDTH + CROSSWALL_MARGIN)
        ends = rng.uniform([[low, low], [right, low]], [[left, high], [high, high]])
        route = [ends[0], np.array([left, door]), np.array([right, door]), ends[1]][:: rng.choice([1, -1])]
        actions = []
        for here, there in pairwise(route):
            steps = int(np.ceil(np.linalg.norm(there - here) / STEP_MEAN))
            actions += [(there - here) / steps] * steps
        no_actions = np.zeros((0, 2), dtype=np.float32)
        start, goal = (Snapshot(seed, no_actions, np.array([*at, wall, door])) for at in route[::3])
        return Window(start, goal, np.array(actions, dtype=np.float32))


class WallRandom(Wall):
    """A layout for each episode. Both variants use the layouts that no data set holds."""

    name = "WallRandom"

    @property
    def layouts(self) -> list[Layout]:
        return UNSEEN_LAYOUTS if self.variant else SEEN_LAYOUTS

    def scene(self) -> int:
        return _LAYOUTS.index(self._layout)


Box = tuple[tuple[float, float], tuple[float, float]]  # the ranges of x and y


def _obstacles(layout: Layout) -> list[Box]:
    wall, door = layout
    thickness, anywhere = (wall - WALL_HALF_WIDTH, wall + WALL_HALF_WIDTH), (-np.inf, np.inf)
    outside = [(-np.inf, BORDERS[0]), (BORDERS[1], np.inf)]
    return [
        (thickness, (-np.inf, door - DOOR_HALF_HEIGHT)),
        (thickness, (door + DOOR_HALF_HEIGHT, np.inf)),
        *((side, anywhere) for side in outside),
        *((anywhere, side) for side in outside),
    ]


def _in_wall(at: np.ndarray, layout: Layout) -> bool:
    return bool(abs(at[0] - layout[0]) <= WALL_HALF_WIDTH and abs(at[1] - layout[1]) >= DOOR_HALF_HEIGHT)


def _way_to(box: Box, at: np.ndarray, direction: np.ndarray) -> float:
    """How far a ray goes before it enters the box."""
    enter, leave = 0.0, np.inf
    for (low, high), place, pace in zip(box, at.tolist(), direction.tolist(), strict=True):
        if pace:
            near, far = sorted([(low - place) / pace, (high - place) / pace])
            enter, leave = max(enter, near), min(leave, far)
        elif not low <= place <= high:
            return np.inf
    return enter if enter <= leave else np.inf


@lru_cache(maxsize=128)
def _floor(layout: Layout) -> np.ndarray:
    wall, door = layout
    floor = np.full((SIDE, SIDE), 255.0)
    beside_door = np.abs(np.arange(SIDE) - door) > DOOR_HALF_HEIGHT
    floor[beside_door, wall - WALL_HALF_WIDTH : wall + WALL_HALF_WIDTH + 1] = 0
    floor[BORDERS, :] = floor[:, BORDERS] = 0
    return floor
