"""Gymnasium's own envs as tasks, for `tempo make --task outside_envs:MountainCar-v0` in this folder."""

import numpy as np

import tempo_envs


def same_angle(observation: np.ndarray, goal: np.ndarray) -> bool:
    """Within 0.1 radians. An observation begins with the angle's cosine and sine."""
    return bool(observation[:2] @ goal[:2] > np.cos(0.1))


def same_place(observation: np.ndarray, goal: np.ndarray) -> bool:
    """Within 0.02, on a track that is 1.8 long."""
    return bool(abs(observation[0] - goal[0]) < 0.02)


def same_joints(observation: np.ndarray, goal: np.ndarray) -> bool:
    """Both within 0.2 radians. An observation begins with their cosines, and then their sines."""
    return bool((observation[:2] * goal[:2] + observation[2:4] * goal[2:4] > np.cos(0.2)).all())


def same_cell(observation: int, goal: int) -> bool:
    return observation == goal


def swing(observation: np.ndarray, rng: np.random.Generator) -> int:
    """Half the time, push the way that the car is going. At random it would never leave the valley."""
    return 2 * int(observation[1] > 0) if rng.random() < 0.5 else int(rng.integers(3))


def gently(observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Small random torques, since full ones spin the arm several turns between two frames."""
    return rng.normal(0, 0.15, 2)


tempo_envs.register_task("Pendulum-v1", success=same_angle)
tempo_envs.register_task("MountainCar-v0", success=same_place, policy=swing)
tempo_envs.register_task(
    "Reacher-v5",
    name="GymReacher",
    success=same_joints,
    policy=gently,
    episode_steps=100,
    env_kwargs={
        "width": 128,
        "height": 128,
        "default_camera_config": {"distance": 0.7, "elevation": -90.0, "lookat": np.zeros(3)},
    },
)
tempo_envs.register_task(
    "FrozenLake-v1",
    success=same_cell,
    env_kwargs={"desc": ["S" * 8] * 8, "is_slippery": False},  # no holes, and a start in any cell
)
