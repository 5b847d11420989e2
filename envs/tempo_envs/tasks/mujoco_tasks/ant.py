"""Ant U-maze: D4RL's ant, as OGBench ships it, in Gymnasium-Robotics' U-shaped maze, seen from above."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from tempo_envs.simulator import Window
from tempo_envs.tasks.mujoco_tasks.gait import Gait
from tempo_envs.tasks.mujoco_tasks.physics import MujocoSimulator, Physics

SUCCESS_DISTANCE, LEAST_GOAL_DISTANCE, UPRIGHT = 0.5, 1.0, 0.5  # the last is the cosine of the torso's lean
ACTION_REPEAT, EXPERT_NOISE = 5, 0.2
DETOUR_NOISE, LIMP = (0.1, 0.6), 0.3
CELL, WALL_HEIGHT, WALL_COLOUR = 4.0, 2.0, (0.3, 0.2, 0.1, 1.0)
CORRIDOR = CELL * np.array([(-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)])
SPREAD = 0.8  # of starts and targets around the middle of a cell
STANDING = np.array([0, 1, 0, -1, 0, -1, 0, 1])
JOINT_OF_ACTION = [6, 7, 0, 1, 2, 3, 4, 5]
CAMERA_DISTANCE = 17.0
# With four like legs, a frame would not show which way the ant faces.
LEG_COLOURS = [(1, 0.1, 0.1, 1), (0.1, 1, 0.1, 1), (0.1, 0.6, 1, 1), (1, 1, 0.1, 1)]


class AntUMaze(MujocoSimulator):
    name = "AntUMaze"
    episode_steps = 100
    replays_recordings = True
    gait = Gait()

    def __init__(self, **view: Any) -> None:
        super().__init__(**view)
        self.action_space = gym.spaces.Box(-1, 1, (8,), np.float32)
        self.begin(0)

    def build(self) -> Physics:
        spec = mujoco.MjSpec.from_file(str(files("ogbench") / "locomaze/assets/ant.xml"))
        spec.material("self").rgba = (1, 1, 1, 1)  # brown would be lost among the walls
        for leg, colour in zip(spec.body("torso").bodies, LEG_COLOURS, strict=True):
            for geom in leg.find_all("geom"):
                geom.material, geom.rgba = "", colour
        spec.light("torso_light").active = False  # or the whole floor would change as the ant moves
        for y in CELL * np.arange(2, -3, -1):
            for x in CELL * np.arange(-2, 3):
                if [x, y] not in CORRIDOR.tolist():
                    spec.worldbody.add_geom(
                        type=mujoco.mjtGeom.mjGEOM_BOX,
                        pos=(x, y, WALL_HEIGHT / 2),
                        size=(CELL / 2, CELL / 2, WALL_HEIGHT / 2),
                        conaffinity=1,
                        material="",
                        rgba=WALL_COLOUR,
                    )
        model = spec.compile()
        data, view = mujoco.MjData(model), mujoco.MjvCamera()
        view.distance, view.elevation, view.azimuth = CAMERA_DISTANCE, -90, 90

        def step(action: np.ndarray) -> None:
            data.ctrl = action
            mujoco.mj_step(model, data, ACTION_REPEAT)

        return Physics(model, data, view, step)

    def begin(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        at, turn = _anywhere(rng), rng.uniform(-np.pi, np.pi) / 2
        self._state = np.concatenate([at, [0.55, np.cos(turn), 0, 0, np.sin(turn)], STANDING, np.zeros(14)])
        self._target, self._strides = _anywhere(rng), 0

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """Of the torso, in metres."""
        return float(np.linalg.norm(state[:2] - goal_state[:2]))

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return self.error(state, goal_state) <= SUCCESS_DISTANCE

    def admits(self, window: Window) -> bool:
        ends = window.start.state, window.goal.state
        far = np.linalg.norm(ends[0][:2] - ends[1][:2]) >= LEAST_GOAL_DISTANCE
        return bool(far) and all(map(self.upright, ends))

    def allows(self, state: np.ndarray) -> bool:
        return bool(np.abs(CORRIDOR - state[:2]).max(1).min() <= CELL / 2)

    def worth_replaying(self, states: np.ndarray) -> bool:
        """Appendix C drops the chunks in which the ant starts on its back, or is stuck."""
        return self.upright(states[0]) and not all(self.reached(state, states[0]) for state in states)

    def upright(self, state: np.ndarray) -> bool:
        return bool(_torso(state)[2, 2] > UPRIGHT)

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        """Trots along the corridor to one random place after another."""
        while self.reached(self._state, self._target):
            self._target = _anywhere(rng)
        at = self._state[:2]
        here, there = (np.linalg.norm(CORRIDOR - point, axis=1).argmin() for point in (at, self._target))
        aim = self._target if here == there else CORRIDOR[here + np.sign(there - here)]
        forward, left = (aim - at) @ _torso(self._state)[:2, :2]
        return self._stride(np.arctan2(left, forward)) + rng.normal(0, EXPERT_NOISE, 8)

    def detour(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """A weak, limping trot in any direction. Uniform actions would not show what half a trot does."""
        bearing, noise = rng.uniform(-np.pi, np.pi), rng.uniform(*DETOUR_NOISE)
        strengths = rng.uniform(0, 1.2) + rng.normal(0, LIMP, 8)
        while True:
            yield strengths * self._stride(bearing).clip(-1, 1) + rng.normal(0, noise, 8)

    def _stride(self, bearing: float) -> np.ndarray:
        self._strides += 1
        return self.gait.torques(self._strides, bearing, self._state[7:15], self._state[21:])[JOINT_OF_ACTION]


def _anywhere(rng: np.random.Generator) -> np.ndarray:
    return rng.choice(CORRIDOR) + rng.uniform(-SPREAD, SPREAD, 2)


def _torso(state: np.ndarray) -> np.ndarray:
    return Rotation.from_quat(np.roll(state[3:7], -1)).as_matrix()
