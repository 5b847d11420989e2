"""Driving RoboCasa's robot from a state vector alone, so that a restored state replays exactly.

A state is a `Sight`, what the controllers remember, `qpos` and `qvel`, padded to one width for all scenes.
"""

from typing import Any

import mujoco
import numpy as np

from tempo_datasets.errors import InputError
from tempo_envs.tasks.angles import rotation
from tempo_envs.tasks.kitchen.robot import (
    COMMAND_AXES,
    DRIVE,
    DRIVE_SPEED,
    GRIP,
    HAND,
    HAND_STEP,
    SIGHT_WIDTH,
    STEP_SECONDS,
    TURN,
    TURN_SPEED,
    Sight,
)

STATE_WIDTH = 384
ARM, ITEM, BASE = "right", "obj", "mobilebase0_"
WHEELS = ("mobile_forward", "mobile_side", "mobile_yaw")
LEASH = 0.07  # metres from the hand to its aim, at most, which bounds the force on what blocks it
LOWEST_AIM, HIGHEST_AIM = (0.15, -0.5, -0.15), (0.8, 0.5, 0.65)  # from the arm's mount
SETTLING_STEPS = 10


class Controls:
    """The arm's controller is given absolute poses, so the hand's aim and the fingers' are all its memory."""

    def __init__(self, env: Any) -> None:
        self._robot, self.model, self.data = env.robots[0], env.sim.model._model, env.sim.data._data
        self._gripper, self._item = self._robot.gripper[ARM], env.obj_body_id.get(ITEM)
        self._hand = self.data.site(self._robot.eef_site_id[ARM])
        self._mount = self.data.site(f"robot0_{ARM}_center")
        self._joints = [self.model.joint(f"{BASE}joint_{name}").id for name in WHEELS]
        self._motors = [self.model.actuator(f"{BASE}actuator_{name}").id for name in WHEELS]
        friction = self.model.dof_frictionloss[self.model.jnt_dofadr[self._joints]]
        self._dead_zone = friction / self.model.actuator_gainprm[self._motors, 0]
        self._ends = np.cumsum([SIGHT_WIDTH, 3, 2, self.model.nq, self.model.nv])
        if self._ends[-1] > STATE_WIDTH:
            raise InputError(f"This kitchen's state has {self._ends[-1]} values. The limit is {STATE_WIDTH}.")
        self._downward = np.array([np.pi, np.pi, 0]) / np.sqrt(2)

    def first_state(self) -> np.ndarray:
        """After RoboCasa's reset, once the hand has turned to point down."""
        mujoco.mj_kinematics(self.model, self.data)
        state = self._read(self._hand_from_mount(), np.array([1.0, -1.0]))
        for _ in range(SETTLING_STEPS):
            state = self.step(state, np.zeros(COMMAND_AXES))
        return state

    def load(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the aims of the hand and of the fingers."""
        _, aim, fingers, self.data.qpos, self.data.qvel, _ = np.split(state, self._ends)
        self.data.qacc_warmstart = 0
        mujoco.mj_kinematics(self.model, self.data)
        return aim, fingers

    def step(self, state: np.ndarray, command: np.ndarray) -> np.ndarray:
        aim, self._gripper.current_action = self.load(state)
        hand = self._hand_from_mount()
        aim = (aim + HAND_STEP * command[HAND]).clip(LOWEST_AIM, HIGHEST_AIM).clip(hand - LEASH, hand + LEASH)
        action = self._robot.create_action_vector(
            {ARM: np.append(aim, self._downward), f"{ARM}_gripper": command[[GRIP]]}
        )
        wheel_speeds = self._wheel_speeds(command, Sight.of(state).heading)
        # The env's own step also runs taps and timers, whose state lies outside the simulator's.
        for substep in range(round(STEP_SECONDS / self.model.opt.timestep)):
            mujoco.mj_step1(self.model, self.data)
            self._robot.control(action, policy_step=substep == 0)
            self.data.ctrl[self._motors] = wheel_speeds
            mujoco.mj_step2(self.model, self.data)
        mujoco.mj_kinematics(self.model, self.data)
        return self._read(aim, self._gripper.current_action)

    def _wheel_speeds(self, command: np.ndarray, heading: float) -> np.ndarray:
        """Versions of robosuite differ on the frame of a base action, and friction swallows a small one."""
        velocity = DRIVE_SPEED * (rotation(heading) @ command[DRIVE])
        speeds = np.append(self.data.xaxis[self._joints[:2], :2] @ velocity, TURN_SPEED * command[TURN])
        return speeds + np.sign(speeds.round(9)) * self._dead_zone

    def _hand_from_mount(self) -> np.ndarray:
        return (self._hand.xpos - self._mount.xpos) @ self._mount.xmat.reshape(3, 3)

    def _read(self, aim: np.ndarray, fingers: np.ndarray) -> np.ndarray:
        data, base = self.data, self.data.body(f"{BASE}base")
        sight = Sight(
            base=base.xpos[:2],
            pivot=data.xanchor[self._joints[2], :2],
            heading=np.arctan2(base.xmat[3], base.xmat[0]),
            hand=self._hand.xpos,
            item=np.zeros(3) if self._item is None else data.xpos[self._item],
            finger_gap=sum(abs(data.joint(name).qpos[0]) for name in self._gripper.joints),
        )
        state = np.hstack([*sight, aim, fingers, data.qpos, data.qvel])
        return np.pad(state, (0, STATE_WIDTH - len(state)))
