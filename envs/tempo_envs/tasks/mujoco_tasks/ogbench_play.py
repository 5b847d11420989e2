"""OGBench's visual manipulation benchmarks: its own env, goals and frames, and its recipe for play data."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.registration import load_env_creator
from ogbench.manipspace.oracles.plan.button_plan import ButtonPlanOracle
from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle
from ogbench.manipspace.oracles.plan.drawer_plan import DrawerPlanOracle
from ogbench.manipspace.oracles.plan.window_plan import WindowPlanOracle

from tempo_datasets.errors import InputError
from tempo_envs.simulator import Simulator, Snapshot, Window
from tempo_envs.tasks.mujoco_tasks.camera import Camera
from tempo_envs.tasks.mujoco_tasks.meshes import thin_meshes
from tempo_envs.tasks.mujoco_tasks.physics import shared

ORACLES = {
    "cube": CubePlanOracle,
    "button": ButtonPlanOracle,
    "drawer": DrawerPlanOracle,
    "window": WindowPlanOracle,
}
GOALS, SIDE, CAMERA, TOLERANCE = 5, 64, "front_pixels", 0.04
SLIDES, LOCKED = ("drawer_slide", "window_slide"), 1e3  # a lock is a damping over this
PLAN_NOISE, PLAN_SMOOTHING = 0.1, 0.5
ARM_CELL = 0.012  # metres; the arm is see-through, so a coarse one looks the same
NO_ACTIONS = np.zeros((0, 5), np.float32)


class OGBenchCubeSingle(Simulator):
    """The state is `qpos` and `qvel`. In a goal's state, things are exactly at their targets."""

    name, official_id = "OGBenchCubeSingle", "visual-cube-single-v0"
    episode_steps = 1000
    _oracle: Any
    stacking = (0.0, 0.0)  # the range of a play episode's chance that an errand stacks cubes

    def __init__(self, **view: Any) -> None:
        super().__init__(**view)
        self.action_space = gym.spaces.Box(-1, 1, (5,), np.float32)
        self._open()
        self.begin(0)

    def _open(self) -> None:
        """A copy of the benchmark's env with its own data. All copies share one model, of 60 MB."""
        self._env = env = copy.copy(shared((self.official_id,), partial(_official, self.official_id)))
        vars(env).update({name: one.copy() for name, one in vars(env).items() if isinstance(one, np.ndarray)})
        env._data = mujoco.MjData(env.model)

    def begin(self, seed: int) -> None:
        self.restore(Snapshot(seed, NO_ACTIONS, np.zeros(0)))

    def _reset(self, seed: int, goal: int | None) -> Any:
        """Gives the data of the moment at which the goal was drawn. With no goal, the episode is play."""
        env, self._oracle = self._env, None
        env._mode = "task" if goal else "data_collection"
        env.settling = gym.spaces.Box(-1, 1, (5,), seed=seed)
        env.compute_observation = self._moment
        self._apply()
        self._info = env.reset(seed=seed, options={"task_id": goal})[1]
        env.compute_observation = _nothing
        return self._info.get("goal")

    def _moment(self) -> Any:
        return copy.copy(self._env.data)

    def _apply(self) -> None:
        """Put this env's part of the state into the shared model."""

    def own_window(self, seed: int, goal: Any = None) -> Window:
        """The five goals take turns."""
        goal = 1 + seed % GOALS if goal is None else goal
        if not (isinstance(goal, Integral) and 1 <= int(goal) <= GOALS):
            raise InputError(f"A goal of {self.name} is a number from 1 to {GOALS}.")
        goal = int(goal)
        self._reset(seed, goal)
        start = Snapshot(seed, NO_ACTIONS, self.state(), goal=goal)
        return Window(start, replace(start, state=self._targets(), at_goal=True), NO_ACTIONS)

    def _targets(self) -> np.ndarray:
        env, state = self._env, self.state()
        for cube, mocap in zip(self._cubes(state), env._cube_target_mocap_ids, strict=True):
            cube[:] = env.data.mocap_pos[mocap]
        return state

    def subsets(self, window: Window) -> list[str]:
        return [f"goal {window.start.goal}"]

    def restore(self, snapshot: Snapshot) -> bool:
        self._taken: list[np.ndarray] = []
        moment = self._reset(snapshot.seed, snapshot.goal)
        if not snapshot.replays:
            raise InputError(f"{self.name} restores only its own episodes. Leave out the data set.")
        if snapshot.at_goal:
            self._env._data = moment
            self._show_goal()
        for action in snapshot.actions:
            self.advance(action)
        self._origin, self._taken = snapshot, []
        return False

    def _show_goal(self) -> None:
        """Whatever of the goal is not in MuJoCo's data."""

    def advance(self, action: np.ndarray) -> bool:
        self._apply()
        self._taken.append(action)
        self._info = self._env.step(action)[4]
        return False

    def draw(self) -> np.ndarray:
        self._apply()
        model, quality = self._env.model, self.render_quality
        thin = partial(thin_meshes, cell=ARM_CELL, prefix="ur5e")
        make = partial(Camera, model, model.camera(CAMERA).id, SIDE, quality, thin)
        return shared((self.official_id, quality), make).draw(self._env.data)

    def state(self) -> np.ndarray:
        return np.concatenate([self._env.data.qpos, self._env.data.qvel])

    def _at(self, joint: str) -> int:
        return int(self._env.model.joint(joint).qposadr[0])

    def _cubes(self, state: np.ndarray) -> list[np.ndarray]:
        return [state[..., self._at(f"object_joint_{n}") :][..., :3] for n in range(self._env._num_cubes)]

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """Of whatever is furthest from its target, in metres."""
        return float(np.linalg.norm(self._cubes(state - goal_state), axis=-1).max())

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return self.error(state, goal_state) <= TOLERANCE

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        env = self._env
        if env._mode == "task":
            raise InputError("The oracles play, and are never aimed at the benchmark's goals.")
        if self._oracle is None:
            self._stacks = rng.uniform(*self.stacking)
        if self._oracle is None or self._oracle.done:
            self._apply()
            env.set_new_target(return_info=False, p_stack=self._stacks)
            self._info = env.compute_ob_info()
            kind = self._info["privileged/target_task"]
            self._oracle = ORACLES[kind](env=env, noise=PLAN_NOISE, noise_smoothing=PLAN_SMOOTHING)
            with _global_seed(int(rng.integers(2**31))):
                self._oracle.reset(None, self._info)
        return self._oracle.select_action(None, self._info)

    def __getstate__(self) -> dict[str, Any]:
        return {name: one for name, one in vars(self).items() if name not in ("_env", "_oracle", "_info")}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self._open()
        self.restore(saved["_origin"])
        for action in saved["_taken"]:
            self.advance(action)


class OGBenchCubeDouble(OGBenchCubeSingle):
    name, official_id, stacking = "OGBenchCubeDouble", "visual-cube-double-v0", (0.0, 0.25)


class OGBenchScene(OGBenchCubeSingle):
    """The state ends with the two buttons' states, which lock the drawer and the window."""

    name, official_id, stacking = "OGBenchScene", "visual-scene-v0", (0.5, 0.5)

    def _apply(self) -> None:
        env = self._env
        free = [env.model.joint(one).damping[0] < LOCKED for one in SLIDES]
        if not np.array_equal(free, env._cur_button_states):
            env._apply_button_states()

    def _show_goal(self) -> None:
        self._env._cur_button_states = self._env._target_button_states.copy()

    def state(self) -> np.ndarray:
        return np.append(super().state(), self._env._cur_button_states)

    def _targets(self) -> np.ndarray:
        env, state = self._env, super()._targets()
        state[list(map(self._at, SLIDES))] = env._target_drawer_pos, env._target_window_pos
        state[-2:] = env._target_button_states
        return state

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        slides = np.abs(state - goal_state)[list(map(self._at, SLIDES))]
        return max(super().error(state, goal_state), float(slides.max()))

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return np.array_equal(state[-2:], goal_state[-2:]) and super().reached(state, goal_state)

    def keeps(self, states: np.ndarray) -> bool:
        """As in the official data, the cube never leaves the picture, except into the drawer."""
        _, across, height = self._cubes(states)[0].T
        return not ((across >= 0.29) | ((across <= -0.3) & ((height < 0.06) | (height > 0.08)))).any()


def _official(env_id: str) -> Any:
    spec = gym.spec(env_id)
    kind: Any = load_env_creator(str(spec.entry_point))

    class Seeded(kind):
        # Before it draws a goal it takes two random steps, from a space that it would not seed.
        settling = gym.spaces.Box(-1, 1, (5,))
        action_space = property(lambda self: self.settling)

    env = Seeded(**spec.kwargs)
    env.compute_observation = _nothing  # it would draw at every step
    env.reset(seed=0, options={"task_id": 1})
    return env


def _nothing() -> None:
    return None


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """The oracles draw from NumPy's global generator."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002
