from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from tempo_envs.simulator import Snapshot

from helpers import python, window_of

make = partial(gym.make, render_quality="light")
THEIR_TASKS = """
import sys, numpy as np
from stable_worldmodel.envs.ogbench.cube_env import CubeEnv
from stable_worldmodel.envs.ogbench.scene_env import SceneEnv
given, played = np.load(sys.argv[1]), {}
for name, build, kind in (("Cube", CubeEnv, "single"), ("Scene", SceneEnv, "scene")):
    env = build(kind, mode="data_collection", visualize_info=False, width=224, height=224)
    env.reset(seed=0)
    positions, speeds, buttons = np.split(given[name], [env.model.nq, env.model.nq + env.model.nv])
    if len(buttons):
        env._cur_button_states = buttons.astype(int)
        env._apply_button_states()
    env.data.qpos, env.data.qvel = positions, speeds
    import mujoco; mujoco.mj_forward(env.model, env.data)
    played[name + "frame"] = env.render()
    env.step(given["action"])
    played[name] = env.data.qpos.copy()
np.savez(sys.argv[2], **played)
"""


def joint(simulator, states, name, size=1):
    return np.array(states)[..., simulator._env.model.joint(name).qposadr[0] :][..., :size]


def episode(simulator, seed):
    return np.array([simulator.state() for _ in simulator.play_expert(seed)])


@pytest.mark.slow
def test_both_move_and_look_as_in_stable_worldmodel(tmp_path):
    envs, action = {task: gym.make(f"tempo/{task}-v0") for task in ("Cube", "Scene")}, np.full(5, 0.5)
    frames = {task: env.reset(seed=1)[0] for task, env in envs.items()}
    np.savez(tmp_path / "given.npz", action=action, **{task: envs[task].unwrapped.state() for task in envs})
    done = python(THEIR_TASKS, tmp_path / "given.npz", tmp_path / "played.npz", keep_graphics=True)
    assert done.returncode == 0, done.stderr
    theirs = np.load(tmp_path / "played.npz")
    for task, env in envs.items():
        env.unwrapped.advance(action)
        assert env.unwrapped.state()[: len(theirs[task])] == pytest.approx(theirs[task], abs=1e-5)
        assert np.abs(frames[task].astype(int) - theirs[task + "frame"]).mean() < 0.05
        light = make(f"tempo/{task}-v0", image_size=32).reset(seed=1)[0].astype(int)
        assert np.abs(light - gym.make(f"tempo/{task}-v0", image_size=32).reset(seed=1)[0]).mean() < 2


def test_the_cube_expert_keeps_picking_the_cube_up():
    arm = make("tempo/Cube-v0").unwrapped
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    for seed in range(3):
        lifted = joint(arm, episode(arm, seed), "object_joint_0", 3)[:, 2] > 0.1
        assert (np.diff(lifted.astype(int)) == 1).sum() >= 2
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_the_scene_expert_works_everything():
    arm = make("tempo/Scene-v0").unwrapped
    episodes = [episode(arm, seed) for seed in range(6)]
    for name, least in (("object_joint_0", 0.05), ("drawer_slide", 0.1), ("window_slide", 0.1)):
        assert np.ptp(joint(arm, episodes, name), axis=1).max() > least, name
    assert np.ptp(np.array(episodes)[..., -2:], axis=1).max(0).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("task", "name", "counts"),
    [
        ("Cube", "object_joint_0", True),
        ("Cube", "ur5e/elbow_joint", False),
        ("Scene", "object_joint_0", True),
        ("Scene", "drawer_slide", True),
        ("Scene", "window_slide", True),
    ],
)
def test_success_is_4_cm_on_each_thing(task, name, counts):
    arm = make(f"tempo/{task}-v0").unwrapped
    goal = arm.state()
    step = np.eye(len(goal))[arm._env.model.joint(name).qposadr[0]]
    assert arm.reached(goal + 0.039 * step, goal) and arm.reached(goal + 0.041 * step, goal) != counts


def test_a_button_shows_its_state_and_counts_for_success():
    arm = make("tempo/Scene-v0").unwrapped
    goal, reds = arm.state(), []
    for buttons in ((0, 0), (0, 1), (1, 1)):
        state = np.append(goal[:-2], buttons)
        frame = arm.reset(options={"start": Snapshot(0, None, state)})[0].astype(int)
        reds.append((frame[..., 0] - frame[..., 1] > 80).sum())
        assert arm.reached(state, goal) == (buttons == tuple(goal[-2:]))
    assert reds[0] > reds[1] > reds[2]


@pytest.mark.parametrize("task", ["Cube", "Scene"])
@pytest.mark.slow
def test_the_larger_cube_is_half_as_wide_again_and_starts_inside_nothing(task):
    env = make(f"tempo/{task}-larger_cube-v0")
    for index in range(6):
        info, physics = env.reset(seed=index)[1], env.unwrapped._borrow()
        mujoco.mj_forward(physics.model, physics.data)
        cube, contact = physics.model.geom("object_0"), physics.data.contact
        assert cube.size == pytest.approx([0.03] * 3)
        assert (contact.dist[(contact.geom == cube.id).any(1)] >= -0.002).all()
        moved = not np.array_equal(env.unwrapped.state(), window_of(env).start.state)
        assert info["start_adjusted"] == moved


@pytest.mark.slow
def test_the_tilted_camera_looks_5_degrees_further_down():
    rows = []
    for shift in (None, "camera_tilted"):
        frame = make("tempo/Cube-v0", shift=shift).reset(seed=0)[0].astype(int)
        rows.append(np.argwhere(frame[..., 0] - frame[..., 2] > 60).mean(0))
    focal_length = 112 / np.tan(np.radians(45 / 2))
    assert rows[0] - rows[1] == pytest.approx([focal_length * np.tan(np.radians(5)), 0], abs=3)
