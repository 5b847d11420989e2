"""Push-T under gym-pusht's protocol: its starts, absolute targets, frames and success rule."""

from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np
import shapely
from shapely import affinity

from tempo_datasets.errors import InputError
from tempo_datasets.sensors import as_values
from tempo_envs.diffusion_policy import DAMPING, DT, STIFFNESS, SUBSTEPS
from tempo_envs.simulator import Snapshot, Window
from tempo_envs.tasks.pusht import AGENT_STARTS, ARENA, BLOCK_STARTS, RADIUS, PushT, set_up

SIDE, COVERAGE = 96, 0.95
UNTOUCHED = 0  # a seed whose start has no contact, whose marks would be drawn into a goal's picture
CLEAR = 2 * RADIUS  # of the block, in a goal's picture, is the pusher, which the success rule ignores


class GymPushT(PushT):
    """The same physics as our Push-T. It has no expert, since the protocol's data is people's."""

    name, episode_steps = "GymPushT", 300

    def __init__(self, **view: Any) -> None:
        super().__init__(**view)
        self.action_space = gym.spaces.Box(0, ARENA, (2,), np.float32)

    def _build(self) -> None:
        super()._build()
        self._table.relative, self._table.render_size = False, SIDE
        self._block = shapely.union_all(
            [shapely.Polygon(one.get_vertices()) for one in self._table.block.shapes]
        )

    def _lay_table(self, rng: np.random.Generator, shape: str = "T") -> None:
        set_up(table := self._table, shape)
        table.block.angle = 0
        table.agent.position = rng.integers(*AGENT_STARTS), rng.integers(*AGENT_STARTS)
        table.block.position = rng.integers(*BLOCK_STARTS), rng.integers(*BLOCK_STARTS)
        table.block.angle = rng.uniform(-np.pi, np.pi)  # last, as there, though that moves the block
        table.space.step(table.dt)

    def own_window(self, seed: int, goal: Any = None) -> Window:
        if goal is not None:
            raise InputError(f"{self.name} has one goal. Leave out that option.")
        self.begin(seed)
        pose, rng = self._table.goal_pose, np.random.default_rng(seed)
        placed = _placed(self._block, *pose)
        spots = rng.uniform(*AGENT_STARTS, (100, 2))
        pusher = spots[shapely.distance(placed, shapely.points(spots)) > CLEAR][0]
        nothing, done = np.zeros((0, 2), np.float32), np.array([*pusher, *pose, 0, 0])
        return Window(
            Snapshot(seed, nothing, self.state()), Snapshot(UNTOUCHED, nothing, done, False), nothing
        )

    def advance(self, action: np.ndarray) -> bool:
        self._taken.append(action)
        agent, (x, y) = self._table.agent, action.tolist()
        for _ in range(SUBSTEPS):  # the simulator's own step, without the records that take most of its time
            (at_x, at_y), (speed_x, speed_y) = agent.position, agent.velocity
            agent.velocity = (
                speed_x + (STIFFNESS * (x - at_x) - DAMPING * speed_x) * DT,
                speed_y + (STIFFNESS * (y - at_y) - DAMPING * speed_y) * DT,
            )
            self._table.space.step(DT)
        return False

    def proprioception(self) -> dict[str, np.ndarray]:
        return {"agent_pos": np.array(self._table.agent.position)}

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """The share of the goal's T that the block leaves uncovered."""
        return 1 - _coverage(self._block, tuple(state[2:5]), tuple(goal_state[2:5]))

    def score(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        return min(1, (1 - self.error(state, goal_state)) / COVERAGE)

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return 1 - self.error(state, goal_state) > COVERAGE

    def subsets(self, window: Window) -> list[str]:
        return []

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        raise InputError(f"{self.name} has no expert. Give people's Push-T demonstrations as the data set.")

    def _checked(self, action: np.ndarray) -> np.ndarray:
        """Unclipped, as there."""
        return as_values(action, f"An action in {self.name}", (2,)).astype(np.float32)


def _placed(shape: shapely.Polygon, x: float, y: float, angle: float) -> shapely.Polygon:
    return affinity.translate(affinity.rotate(shape, angle, (0, 0), use_radians=True), x, y)


@lru_cache(256)  # the block mostly lies still
def _coverage(shape: shapely.Polygon, pose: tuple[float, ...], goal_pose: tuple[float, ...]) -> float:
    block, goal = _placed(shape, *pose), _placed(shape, *goal_pose)
    return block.intersection(goal).area / goal.area
