"""Cube and Scene: OGBench's robot arm, as stable-worldmodel shows it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from ogbench.manipspace.envs.cube_env import CubeEnv
from ogbench.manipspace.envs.scene_env import SceneEnv

from tempo_datasets.errors import require_between, require_choice
from tempo_envs.simulator import Snapshot
from tempo_envs.tasks.mujoco_tasks.oracles import Errand
from tempo_envs.tasks.mujoco_tasks.physics import MujocoSimulator, Physics, shared

SUCCESS_DISTANCE = 0.04
EXPERT_NOISE, DETOUR_DRIFT, DETOUR_NOISE = 0.1, 0.5, 0.3
HALF_SIDE, LARGER_HALF_SIDE, TILT = 0.02, 0.03, np.radians(5)
MOST_SEVERITY = {"larger_cube": 1.5, "camera_tilted": 4}
OVERLAP, LIFT, OPENING, MOST_NUDGES = 0.002, 0.001, 0.95, 200  # for making room for a larger cube
CAMERA, CUBE, GRIPPER = "front_pixels", "object_0", "ur5e/robotiq/"


class Cube(MujocoSimulator):
    name = "Cube"
    episode_steps = 200
    open_env = partial(CubeEnv, "single")
    light = 0.7

    def __init__(self, **view: Any) -> None:
        super().__init__(**view)
        self.action_space = gym.spaces.Box(-1, 1, (5,), np.float32)
        self.begin(0)

    @property
    def _env(self) -> Any:
        return self._open(**self.factors)

    def _open(self, half_side: float = HALF_SIDE, tilt: float = 0.0) -> Any:
        return shared((self.name, half_side, tilt), partial(self._compile, half_side, tilt))

    def _compile(self, half_side: float, tilt: float) -> Any:
        env = self.open_env(
            ob_type="pixels", pixel_transparent_arm=False, mode="data_collection", visualize_info=False
        )
        env._mjcf_model = scene = env.build_mjcf_model()
        scene.find("geom", CUBE).size = [half_side] * 3
        scene.find("light", "global").diffuse = [self.light] * 3
        env._ob_type = "states"  # the colours are set, and it would draw at every step
        env.reset(seed=0)
        mujoco.mju_quatIntegrate(env.model.camera(CAMERA).quat, np.array([-1.0, 0, 0]), tilt)
        return env

    def build(self) -> Physics:
        env = self._env

        def step(action: np.ndarray) -> None:
            mujoco.mj_kinematics(env.model, env.data)  # actions are relative to the gripper
            env.set_control(action)
            mujoco.mj_step(env.model, env.data, env._n_steps)

        return Physics(env.model, env.data, env.model.camera(CAMERA).id, step)

    def begin(self, seed: int) -> None:
        env = self._open()
        env.reset(seed=seed)
        self._errand: Errand | None = None
        self._grip = np.zeros(1)
        self.restore(Snapshot(seed, np.zeros((0, 5)), self._read(env)))

    def _read(self, env: Any) -> np.ndarray:
        return np.concatenate([env.data.qpos, env.data.qvel])

    def restore(self, snapshot: Snapshot) -> bool:
        super().restore(snapshot)
        return self.factors.get("half_side", HALF_SIDE) > HALF_SIDE and self._make_room()

    def _make_room(self) -> bool:
        """Open the gripper and lift the cube, until a larger cube is inside nothing."""
        physics = self._borrow()
        model, data, cube = physics.model, physics.data, physics.model.geom(CUBE).id
        fingers = model.jnt_qposadr[[GRIPPER in model.joint(one).name for one in range(model.njnt)]]
        for _ in range(MOST_NUDGES):
            mujoco.mj_forward(model, data)
            deep = data.contact.geom[(data.contact.dist < -OVERLAP) & (data.contact.geom == cube).any(1)]
            held = [GRIPPER in model.body(model.geom_bodyid[geom]).name for geom in deep[deep != cube]]
            if not held:
                break
            if any(held) and np.abs(data.qpos[fingers]).max() > OVERLAP:
                data.qpos[fingers] *= OPENING
            else:
                data.joint("object_joint_0").qpos[2] += LIFT
        moved = not np.array_equal(data.qpos, self._state[: model.nq])
        self._state[: model.nq] = data.qpos
        return moved

    def advance(self, action: np.ndarray) -> bool:
        super().advance(action)
        env = self._env
        mujoco.mj_rnePostConstraint(env.model, env.data)
        self._grip = env.compute_ob_info()["proprio/gripper_contact"]
        return False

    def _apart(self, state: np.ndarray, goal_state: np.ndarray, joint: str, size: int = 1) -> float:
        return float(np.linalg.norm((state - goal_state)[self._env.model.joint(joint).qposadr[0] :][:size]))

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """Of the cube, in metres."""
        return self._apart(state, goal_state, "object_joint_0", 3)

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return self.error(state, goal_state) <= SUCCESS_DISTANCE

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        """Runs one errand after another. OGBench's own Cube oracle would stop after the first."""
        env, physics = self._env, self._borrow()
        mujoco.mj_kinematics(physics.model, physics.data)
        if self._errand is None or self._errand.done:
            self._errand = Errand(env, rng)
        seen = env.compute_ob_info() | {"proprio/gripper_contact": self._grip}
        return self._errand.action(seen) + rng.normal(0, EXPERT_NOISE, 5)

    def detour(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The expert, clumsy: it misses grasps and drops things. Uniform actions seldom touch anything."""
        skill, drift = rng.uniform(), rng.normal(0, DETOUR_DRIFT, 5)
        while True:
            yield skill * self.expert_action(rng) + drift + rng.normal(0, DETOUR_NOISE, 5)

    def shifted_factors(self, shift: str, severity: float) -> dict[str, float]:
        require_choice("factor shift", shift, MOST_SEVERITY)
        require_between(0, MOST_SEVERITY[shift], **{f"The severity of {shift}": severity})
        if shift == "camera_tilted":
            return {"tilt": severity * TILT}
        return {"half_side": HALF_SIDE + severity * (LARGER_HALF_SIDE - HALF_SIDE)}


class Scene(Cube):
    """The state ends with the two buttons' states, which lock the drawer and the window."""

    name = "Scene"
    open_env = partial(SceneEnv, "scene")
    light = 0.6

    def _read(self, env: Any) -> np.ndarray:
        return np.append(super()._read(env), env._cur_button_states)

    def _borrow(self) -> Physics:
        physics, env = super()._borrow(), self._env
        env._cur_button_states = self._state[-2:].astype(int)
        env._apply_button_states()
        physics.data.qacc_warmstart = 0
        return physics

    def build(self) -> Physics:
        env, physics = self._env, super().build()

        def step(action: np.ndarray) -> None:
            env.pre_step()
            physics.step(action)
            env.post_step()  # which toggles a pressed button

        return replace(physics, step=step)

    def advance(self, action: np.ndarray) -> bool:
        super().advance(action)
        self._state = self._read(self._env)
        return False

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """Of the cube, the drawer or the window, whichever is furthest off, in metres."""
        slides = (self._apart(state, goal_state, joint) for joint in ("drawer_slide", "window_slide"))
        return max(super().error(state, goal_state), *slides)

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return np.array_equal(state[-2:], goal_state[-2:]) and super().reached(state, goal_state)
