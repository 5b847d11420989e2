from itertools import islice

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from tempo_envs.simulator import Snapshot, Window
from tempo_envs.tasks.mujoco_tasks.ant import AntUMaze

from helpers import python, window_of

# In a process of its own, since importing it registers Gymnasium's MuJoCo IDs anew.
THEIR_MAZE = """
import sys, numpy as np, gymnasium as gym, gymnasium_robotics
from importlib.resources import files
given = np.load(sys.argv[1])
env = gym.make("AntMaze_UMaze-v5", xml_file=str(files("ogbench") / "locomaze/assets/ant.xml"))
env.reset(seed=0)
ant, states = env.unwrapped.ant_env, []
for state, action in zip(given["states"], given["actions"]):
    ant.set_state(state[:15], state[15:])
    env.step(action)
    states.append(np.append(ant.data.qpos, ant.data.qvel))
np.save(sys.argv[2], states)
"""


@pytest.fixture
def ant():
    return AntUMaze()


@pytest.mark.parametrize("seed", range(4))
def test_the_gait_walks_the_whole_u(ant, seed):
    ant.begin(seed)
    ant._state[:2], ant._target = (-4, 4), np.array([-4, -4])
    rng = np.random.default_rng(seed)
    for _ in range(400):
        ant.advance(ant.expert_action(rng).clip(-1, 1))
        if ant.reached(ant.state(), np.array([-4, -4])):
            break
    assert ant.state()[:2] == pytest.approx([-4, -4], abs=0.5) and ant.upright(ant.state())


def test_it_moves_and_meets_walls_as_in_gymnasium_robotics(ant, tmp_path):
    ant._state[:2], ant._target = (0, 3.4), np.array([0, 2.01])  # a target that leads it into a wall
    states, actions, touched, rng = [ant.state()], [], set(), np.random.default_rng(0)
    for _ in range(30):
        actions.append(ant.expert_action(rng).clip(-1, 1))
        ant.advance(actions[-1])
        states.append(ant.state())
        physics = ant._borrow()
        touched |= set(physics.model.geom_type[physics.data.contact.geom].ravel())
    np.savez(tmp_path / "given.npz", states=states, actions=actions)
    done = python(THEIR_MAZE, tmp_path / "given.npz", tmp_path / "played.npy")
    assert done.returncode == 0, done.stderr
    assert np.array(states[1:]) == pytest.approx(np.load(tmp_path / "played.npy"), abs=1e-3)
    assert mujoco.mjtGeom.mjGEOM_BOX.value in touched


@pytest.mark.parametrize(
    ("apart", "start_flipped", "goal_flipped", "admitted"),
    [
        (1.01, False, False, True),
        (0.99, False, False, False),
        (2, True, False, False),
        (2, False, True, False),
    ],
)
def test_the_window_filters(ant, apart, start_flipped, goal_flipped, admitted):
    start, goal = ant.state(), ant.state()
    goal[0] += apart
    for state, flipped in ((start, start_flipped), (goal, goal_flipped)):
        state[3:7] = (0, 1, 0, 0) if flipped else (1, 0, 0, 0)
    assert ant.admits(Window(Snapshot(0, None, start), Snapshot(0, None, goal), None)) == admitted


def test_windows_pass_the_filters_and_too_short_an_offset_says_so(monkeypatch):
    env = gym.make("tempo/AntUMaze-v0", goal_offset=10, render_quality="light")
    for index in range(8):
        env.reset(seed=index)
        assert np.linalg.norm((window_of(env).goal.state - window_of(env).start.state)[:2]) >= 1
    monkeypatch.setattr("tempo_envs.windows.MAX_DRAWS", 5)
    with pytest.raises(ValueError, match="filters of AntUMaze"):
        gym.make("tempo/AntUMaze-v0", goal_offset=1).reset(seed=0)


def test_detours_go_from_standing_to_trotting():
    ant, distances = gym.make("tempo/AntUMaze-v0").unwrapped, []
    for seed in range(20):
        ant.begin(seed)
        start = ant.state()[:2]
        for action in islice(ant.detour(np.random.default_rng(seed)), 19):
            ant.advance(action.clip(-1, 1))
        distances.append(np.linalg.norm(ant.state()[:2] - start))
    assert min(distances) < 0.3 and max(distances) > 1
