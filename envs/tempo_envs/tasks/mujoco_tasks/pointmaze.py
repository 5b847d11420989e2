"""PointMaze medium and large: a ball in OGBench's mazes, seen from above."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from ogbench.locomaze.maze import make_maze_env

from tempo_datasets.errors import require_choice
from tempo_envs.simulator import Snapshot, Window
from tempo_envs.tasks.mujoco_tasks.camera import graphics_errors
from tempo_envs.tasks.mujoco_tasks.physics import MujocoSimulator, Physics, shared

SUCCESS_DISTANCE = 1.0
START_SPREAD = 1.0  # around the middle of a cell, which is 4 wide
EXPERT_NOISE = 0.5
_GOAL_STREAM = 6


class PointMazeMedium(MujocoSimulator):
    name = "PointMazeMedium"
    episode_steps = 200
    maze_type = "medium"

    def __init__(self, **view: Any) -> None:
        super().__init__(**view)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self._state, self._target = np.zeros(4), np.zeros(2)  # the corner cell; the maze is built at a reset

    @property
    def _maze(self) -> Any:
        return shared((self.maze_type,), self._open_maze)

    def _open_maze(self) -> Any:
        with graphics_errors():  # only the pixel version has no goal marker
            maze = make_maze_env("point", "maze", maze_type=self.maze_type, ob_type="pixels")
        maze.custom_renderer.close()
        maze._ob_type = "states"  # or it would draw at every step
        with suppress(OSError):  # Windows keeps a file that OGBench holds open
            Path(maze.fullpath).unlink()
        return maze

    def build(self) -> Physics:
        maze = self._maze
        return Physics(maze.model, maze.data, maze.custom_camera, maze.step)

    def begin(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._state = self._any_place(rng)
        self._target = self._any_cell(rng)

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """In units of which a cell has 4."""
        return float(np.linalg.norm(state[:2] - goal_state[:2]))

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return self.error(state, goal_state) <= SUCCESS_DISTANCE

    def allows(self, state: np.ndarray) -> bool:
        return list(self._maze.xy_to_ij(state[:2])) in np.argwhere(self._maze.maze_map == 0).tolist()

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        """Takes the shortest way to one cell after another."""
        while self.reached(self._state, self._target):
            self._target = self._any_cell(rng)
        return self._heading(self._target) + rng.normal(0, EXPERT_NOISE, 2)

    def variant_window(self, variant: str, seed: int) -> Window:
        """Anywhere: a start and a goal drawn independently, joined by the shortest way."""
        require_choice("variant", variant, ["anywhere"])
        self.begin(seed)
        rng = np.random.default_rng([_GOAL_STREAM, seed])
        start, goal = self.state(), self._any_place(rng)
        actions: list[np.ndarray] = []
        while not (actions and self.reached(self._state, goal)):
            arrived = self._maze.xy_to_ij(self._state[:2]) == self._maze.xy_to_ij(goal[:2])
            way = (goal - self._state)[:2].clip(-1, 1) if arrived else self._heading(goal[:2])
            actions.append(way.astype(np.float32))
            self.advance(actions[-1])
        none = np.zeros((0, 2), dtype=np.float32)
        return Window(Snapshot(seed, none, start), Snapshot(seed, none, goal), np.stack(actions))

    def floor_plan(self) -> np.ndarray:
        cells = [self._maze.ij_to_xy(cell) for cell in np.argwhere(self._maze.maze_map == 0)]
        return np.array([[x + dx, y + dy, 0, 0] for x, y in cells for dx in (-1, 1) for dy in (-1, 1)], float)

    def _heading(self, target: np.ndarray) -> np.ndarray:
        """To the middle of the next cell on the way."""
        maze, at = self._maze, self._state[:2]
        trip = (self.maze_type, maze.xy_to_ij(at), maze.xy_to_ij(target))
        way = shared(trip, lambda: maze.get_oracle_subgoal(at, target)[0]) - at
        return way / np.linalg.norm(way)

    def detour(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Keeps one heading, and so runs into the walls that the expert never touches."""
        heading = rng.uniform(-1, 1, 2)
        while True:
            yield heading + rng.normal(0, EXPERT_NOISE, 2)

    def _any_place(self, rng: np.random.Generator) -> np.ndarray:
        return np.append(self._any_cell(rng) + rng.uniform(-START_SPREAD, START_SPREAD, 2), [0, 0])

    def _any_cell(self, rng: np.random.Generator) -> np.ndarray:
        return np.array(self._maze.ij_to_xy(rng.choice(np.argwhere(self._maze.maze_map == 0))))


class PointMazeLarge(PointMazeMedium):
    name = "PointMazeLarge"
    maze_type = "large"
