"""Reacher: the Control Suite's two-joint arm, set up as stable-worldmodel does."""

from importlib.resources import files
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from tempo_datasets.errors import require_between, require_choice
from tempo_envs.tasks.angles import angle_between
from tempo_envs.tasks.mujoco_tasks.physics import MujocoSimulator, Physics

SUCCESS_ANGLE = 0.05
ACTION_REPEAT = 2
JOINT_RANGES = np.radians([180, 160])
DENSITY, HEAVIER_DENSITY, MOST_SEVERITY = 1000.0, 1500.0, 20
EXTENT = 0.66  # of the arena, in metres; older versions take an endless floor for 2


class Reacher(MujocoSimulator):
    """It steps the Suite's model itself, because the Suite's env resets unasked and has its own renderer.

    The variant `stockfloor` leaves the floor as the installed MuJoCo draws it, and `wrapped` compares the
    joints' angles up to whole turns.
    """

    name = "Reacher"
    episode_steps = 200

    def __init__(self, **view: Any) -> None:
        super().__init__(**view)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.begin(0)

    def build(self) -> Physics:
        spec = mujoco.MjSpec.from_file(str(files("dm_control") / "suite/reacher.xml"))
        spec.material("target").rgba[3] = 0
        if self.variant != "stockfloor":
            # From 3.12 on, MuJoCo draws the Suite's floor plain, but still repeats an endless one's checker.
            # Light is worked out at the corners of tiles, whose size follows the extent. So that is fixed.
            spec.geom("ground").size[:2], spec.stat.extent = 0, EXTENT
        for part in ("arm", "finger"):
            spec.geom(part).density = self.factors.get("density", DENSITY)
        model = spec.compile()
        data = mujoco.MjData(model)

        def step(action: np.ndarray) -> None:
            data.ctrl = action
            mujoco.mj_step(model, data, ACTION_REPEAT)

        return Physics(model, data, model.camera("fixed").id, step)

    def begin(self, seed: int) -> None:
        self._state = np.append(np.random.default_rng(seed).uniform(-JOINT_RANGES, JOINT_RANGES), [0, 0])

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """Of the joint that is further off, in radians."""
        if self.variant == "wrapped":
            return max(abs(angle_between(*pair)) for pair in zip(state[:2], goal_state[:2], strict=True))
        return float(np.abs(state[:2] - goal_state[:2]).max())

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return self.error(state, goal_state) < SUCCESS_ANGLE

    def allows(self, state: np.ndarray) -> bool:
        return bool(abs(state[1]) < np.pi)  # the wrist has a stop

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        """Uniform, as in the published data."""
        return rng.uniform(-1, 1, 2)

    def shifted_factors(self, shift: str, severity: float) -> dict[str, float]:
        require_choice("factor shift", shift, ["heavier_arm"])
        require_between(0, MOST_SEVERITY, **{f"The severity of {shift}": severity})
        return {"density": DENSITY + severity * (HEAVIER_DENSITY - DENSITY)}
