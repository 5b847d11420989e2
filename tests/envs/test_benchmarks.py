"""Tasks with their own starts and goals. A benchmark's episodes must be the benchmark's own."""

import json
import os
import pickle
import subprocess
import zlib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from scipy import ndimage

import tempo_envs
from tempo_agents import InputError, evaluate
from tempo_agents.experiments import evaluation
from tempo_agents.experiments.rollouts import roll_out
from tempo_datasets.frames import resize
from tempo_envs.collection import Collection, collect, record_episode
from tempo_envs.registry import resolve
from tempo_envs.task_data import open_for
from tempo_envs.tasks.pusht import WALLS, _outline

from helpers import window_of
from outside_lab import Puck, close_enough

OGBENCH = {"CubeSingle": "cube-single", "CubeDouble": "cube-double", "Scene": "scene"}


@pytest.mark.parametrize("name", ["GymPushT", "GymPushT-noise", "OGBenchScene-blur"])
def test_the_contract_of_an_env(name):
    env = gym.make(f"tempo/{name}-v0", render_quality="fast")
    check_env(env)
    env.reset(seed=2), env.step(action := env.action_space.high / 2)
    twin = pickle.loads(pickle.dumps(env))
    assert data_equivalence(env.step(action), twin.step(action), exact=True)
    assert data_equivalence(env.reset(seed=3), twin.reset(seed=3), exact=True)


def official(name, seed, monkeypatch):
    """Its goal is drawn after two random steps from a space that it does not seed, so here it is seeded."""
    env, settling = gym.make(f"visual-{OGBENCH[name]}-v0"), gym.spaces.Box(-1, 1, (5,), seed=seed)
    monkeypatch.setattr(type(env.unwrapped), "action_space", settling)
    return env


@pytest.mark.parametrize(
    "name", [pytest.param(one, marks=[pytest.mark.slow] * (one != "Scene")) for one in OGBENCH]
)
def test_an_episode_is_ogbenchs_own(name, monkeypatch):
    ours, other = (gym.make(f"tempo/OGBench{name}-v0") for _ in range(2))
    frame, info = ours.reset(seed=8)
    other.unwrapped.begin(5)  # which shares its model
    with official(name, 8, monkeypatch) as theirs:
        their_frame, their_info = theirs.reset(seed=8, options={"task_id": 4})
        assert np.array_equal(frame, their_frame) and np.array_equal(info["goal"], their_info["goal"])
        assert ours.get_wrapper_attr("budget") == theirs.spec.max_episode_steps
        for action in np.random.default_rng(0).uniform(-1, 1, (2, 5)).astype(np.float32):
            assert np.array_equal(ours.step(action)[0], theirs.step(action)[0])


@pytest.mark.parametrize("name", OGBENCH)
def test_success_is_ogbenchs_rule(name):
    env, rng, seen = (
        gym.make(f"tempo/OGBench{name}-v0", render_quality="fast"),
        np.random.default_rng(0),
        set(),
    )
    for window in range(5):
        env.reset(seed=window)
        simulator, goal = env.unwrapped, window_of(env).goal.state
        theirs = simulator._env
        assert simulator.subsets(window_of(env)) == [f"goal {theirs.cur_task_id}"] == [f"goal {window + 1}"]
        for _ in range(40):
            theirs.data.qpos = goal[: theirs.model.nq] + rng.normal(0, 0.018, theirs.model.nq)
            if name == "Scene":
                theirs._cur_button_states = (goal[-2:] + (rng.random(2) < 0.1)).astype(int) % 2
            theirs.pre_step(), theirs.post_step()
            seen.add(theirs._success)
            assert simulator.reached(simulator.state(), goal) == theirs._success
    assert seen == {True, False}


def test_play_moves_the_cube_repeats_and_is_drawn_almost_as_ogbench_draws():
    with resolve("ogbenchcubesingle").task.make_simulator(
        image_size=64, frame_stride=50, render_quality="light"
    ) as sim:
        sim.episode_steps = 100
        first, again = record_episode(sim, 2), record_episode(sim, 2)
        sim.render_quality = "default"
        assert np.abs(sim.observe() - first.frames[-1].astype(float)).mean() < 1
    assert np.array_equal(first.states, again.states) and np.ptp(first.states[:, 14:17], axis=0).max() > 0.05
    with pytest.raises(InputError, match=r"at most 1,?000"):
        collect("ogbenchscene", "play.h5", Collection(1001))


THEIR_PUSHT = """
import json, zlib, gymnasium as gym, gym_pusht, numpy as np
env, found = gym.make("gym_pusht/PushT-v0", obs_type="pixels_agent_pos"), []
for seed in range(5):
    (obs, info), rng, steps = env.reset(seed=seed), np.random.default_rng(seed), []
    first = zlib.crc32(obs["pixels"].tobytes())
    for _ in range(40):
        action = np.float32(info["block_pose"][:2] + rng.normal(0, 40, 2))
        obs, reward, _, _, info = env.step(action)
        steps.append([*action.tolist(), *obs["agent_pos"], *info["block_pose"][:2], reward])
    found.append([first, steps])
print(json.dumps([env.spec.max_episode_steps, env.unwrapped.success_threshold, found]))
"""

OTHER_PYMUNK = pytest.mark.xfail(reason="pymunk 6 and 7 press a block into a wall differently", strict=True)


@pytest.mark.slow
@pytest.mark.skipif("GYM_PUSHT_PYTHON" not in os.environ, reason="needs a Python with gym-pusht's own pymunk")
@pytest.mark.parametrize("at_walls", [False, pytest.param(True, marks=OTHER_PYMUNK)])
def test_an_episode_is_gym_pushts_own(at_walls):
    said = subprocess.check_output([os.environ["GYM_PUSHT_PYTHON"], "-c", THEIR_PUSHT], text=True)
    limit, coverage, episodes = json.loads(said.splitlines()[-1])
    env = gym.make("tempo/GymPushT-v0")
    assert (env.get_wrapper_attr("budget"), coverage) == (limit, 0.95)
    compared = 0
    for seed, (first, steps) in enumerate(episodes):
        assert zlib.crc32(env.reset(seed=seed)[0]["pixels"].tobytes()) == first
        for row in steps:
            pusher, state = env.step(np.float32(row[:2]))[0]["agent_pos"], env.unwrapped.state()
            corners = _outline(env.unwrapped._table.block).bounds
            if not (at_walls or WALLS[0] < min(corners) < max(corners) < WALLS[1]):
                break
            compared += 1
            assert [*pusher, *state[2:4]] == pytest.approx(row[2:6], abs=0.01)
            assert env.unwrapped.score(state, window_of(env).goal.state) == pytest.approx(row[6], abs=1e-3)
    assert compared >= 60


def test_gym_pushts_goal_pictures_show_the_block_and_the_pusher_alone():
    env = gym.make("tempo/GymPushT-v0")
    for seed in range(12):
        goal = env.reset(seed=seed)[1]["goal"]
        assert ndimage.label(goal[3:-3, 3:-3].min(-1) < 240, np.ones((3, 3)))[1] == 2


def test_gym_pushts_data_shows_an_agent_the_pusher_and_no_more_of_the_state():
    rng = np.random.default_rng(0)
    rows = {"img": rng.integers(256, size=(8, 96, 96, 3), dtype=np.uint8), "episode_ends": np.array([8])}
    rows |= {"state": rng.uniform(0, 512, (8, 5)), "action": rng.uniform(0, 512, (8, 2))}
    data, other = (
        open_for(rows | {"state": rows["state"] * one}, "gympusht") for one in (1, [1, 1, 0, 0, 0])
    )
    assert np.array_equal(next(data.read([0])).frames, next(other.read([0])).frames)
    assert np.allclose(data.actions([0]), (rows["action"] - rows["state"][:, :2])[:-1], atol=1e-3)
    assert [list(one) for one in data.record["sensors"].values()] == [["pixels"], ["agent_pos"]]


def test_arms_get_gym_pushts_dict_and_its_score():
    class Staying:
        def reset(self): ...

        def act(self, obs, goal):
            assert obs["pixels"].shape == goal.shape == (4, 96, 96, 3)
            return obs["agent_pos"]

    *_, row = evaluate({"mine": Staying()}, "gympusht", windows=range(4), budget=3).rows()
    assert row["success"] == 0 < row["score"] < 0.5


def test_the_floors_of_gym_pusht_stand_still_and_draw_anew_for_each_episode(monkeypatch):
    seen = []
    monkeypatch.setattr(evaluation, "roll_out", lambda *a, **k: seen.append(roll_out(*a, **k)) or seen[-1])
    evaluate({}, "gympusht", windows=range(2), budget=3)
    still, random = (np.array([one["actions"] for one in batch]) for batch in seen)
    assert np.ptp(still, axis=1).max() < 1e-3 < still.min() and not np.allclose(*random)


def in_the_corner(env, rng):
    env.at = np.array([0.2, 0.2]) + rng.uniform(0, 0.01, 2)
    return {"at": env.at}


def test_a_users_env_has_its_own_goals():
    task = tempo_envs.register_task(Puck, name="CornerPuck", success=close_enough, goal=in_the_corner)
    env, plain = gym.make(task, image_size=32), Puck("rgb_array")
    frame, info = env.reset(seed=4)
    plain.reset(seed=4)
    assert np.array_equal(frame, resize(plain.render(), 32))
    assert env.get_wrapper_attr("budget") == 100
    assert np.unravel_index(info["goal"][..., 0].argmax(), (32, 32)) == (6, 6)
    ends = [env.step(np.float32(50 * (0.205 - env.unwrapped.state())))[2] for _ in range(40)]
    assert not ends[0] and ends[-1]


def test_a_goal_among_resets_options_is_used_or_refused():
    env = gym.make("outside_lab:tempo/Puck-v0", image_size=32)
    usual, given = (env.reset(seed=0, options=one)[1]["goal"] for one in (None, {"goal": in_the_corner}))
    assert given[6, 6, 0] > 200 and np.array_equal(env.reset(seed=0)[1]["goal"], usual)
    for env_id in ("tempo/Puck-v0", "tempo/TwoRoom-v0", "tempo/GymPushT-v0"):
        with pytest.raises(InputError, match="goal"):
            gym.make(env_id).reset(seed=0, options={"goal": usual})


def test_ogbenchs_official_layout_is_read_as_the_benchmarks_data(tmp_path):
    with resolve("ogbenchcubesingle").task.make_simulator(image_size=64, render_quality="light") as simulator:
        simulator.episode_steps = 5
        episodes = [record_episode(simulator, seed) for seed in (0, 2)]
    frames, states = (
        np.concatenate([getattr(one, name) for one in episodes]) for name in ("frames", "states")
    )
    actions = np.concatenate([np.vstack([one.actions, one.actions[:1]]) for one in episodes])
    rows = {"observations": frames, "actions": actions, "terminals": np.arange(12) % 6 == 5}
    np.savez_compressed(tmp_path / "play.npz", **rows, qpos=states[:, :21], qvel=states[:, 21:])
    data = open_for(tmp_path / "play.npz", "ogbenchcubesingle")
    assert data.record["task"] == "OGBenchCubeSingle" and len(data) == 2
    (second,) = data.read([1])
    assert np.array_equal(second.frames, episodes[1].frames) and np.array_equal(
        second.actions, episodes[1].actions
    )
