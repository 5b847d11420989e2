"""The two tasks on RoboCasa itself. These run only where it is installed, and take minutes."""

import pickle
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest

from tempo_datasets import InputError
from tempo_envs.collection import record_episode
from tempo_envs.registry import resolve
from tempo_envs.simulator import Snapshot
from tempo_envs.tasks.kitchen.scenery import Scenery

from helpers import python, replay_expert

pytestmark = pytest.mark.skipif(find_spec("robocasa") is None, reason="RoboCasa is not installed")
both_tasks = pytest.mark.parametrize("task", ["robocasapickplace", "robocasanav"])
VIEW = {"image_size": 64, "frame_stride": 25, "render_quality": "light"}
REPLAY = f"""
import pickle, sys
from pathlib import Path
from tempo_envs.registry import resolve

file, simulator = Path(sys.argv[2]), resolve(sys.argv[1]).task.make_simulator(**{VIEW})
start, actions = pickle.loads(file.read_bytes())
simulator.reset(options={{"start": start}})
frames = [simulator.step(action)[0] for action in actions]
file.write_bytes(pickle.dumps((simulator.state(), frames[-1])))
"""


@both_tasks
def test_another_process_rebuilds_the_scene_and_replays_exactly(task, tmp_path):
    episode = record_episode(resolve(task).task.make_simulator(**VIEW), 1)
    start = Snapshot(0, episode.actions[:0], episode.states[2], scenery=episode.scenery)
    (tmp_path / "job").write_bytes(pickle.dumps((start, episode.actions[50:200])))
    done = python(REPLAY, task, tmp_path / "job")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    state, frame = pickle.loads((tmp_path / "job").read_bytes())
    assert np.array_equal(state, episode.states[8]) and np.array_equal(frame, episode.frames[8])
    assert not np.array_equal(frame, episode.frames[2])


@both_tasks
def test_a_seed_draws_the_same_scene_in_every_process(task):
    program = (
        f"from tempo_envs.registry import resolve; simulator = resolve('{task}').task.make_simulator()\n"
        "for seed in range(5): simulator.begin(seed); print(simulator.scenery(), simulator.state().tolist())"
    )
    first, second = (python(program, PYTHONHASHSEED=seed).stdout for seed in "12")
    assert "poses" in first and first == second


@both_tasks
def test_a_window_replays_to_its_goal(task):
    env = gym.make(resolve(task).env_id, goal_offset=50, shift="blur", **VIEW)
    for window in range(3):
        assert not env.reset(seed=window)[1]["solved_at_start"] and replay_expert(env)


def test_a_scene_of_other_assets_is_refused():
    simulator = resolve("robocasanav").task.make_simulator()
    simulator.begin(0)
    scenery = Scenery.parse(simulator.scenery())
    scenery.census[1] += 1
    with pytest.raises(InputError, match="another version"):
        simulator.restore(Snapshot(0, np.zeros((0, 3)), simulator.state(), scenery=scenery.text()))
        simulator.observe()
