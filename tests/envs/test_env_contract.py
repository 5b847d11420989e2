"""What every registered ID promises."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, product
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

import tempo_envs
from tempo_envs.collection import record_episode
from tempo_envs.registry import BUILT_IN, LIGHT_TASKS, resolve
from tempo_envs.windows import WindowSource

from helpers import replay_expert, window_of

# The further corruptions do not depend on the task, and test_corruptions.py has their contract.
# test_benchmarks.py has that of the tasks with their own goals.
WINDOWED = [task for task in LIGHT_TASKS if not task.step_limit]
IDS = [
    task.env_id(variant, shift)
    for task in WINDOWED
    for variant in (None, *task.variants)
    for shift in (None, *task.usual_shifts)
]
every_id = pytest.mark.parametrize("env_id", IDS)
DYNAMICS_SHIFTS = ("doubled_actions", "heavier_arm")
make = partial(gym.make, render_quality="fast")  # shadows take most of MuJoCo's time


@pytest.fixture(autouse=True, scope="module")
def slow_windows_are_cut_once():
    """An arm's window takes a second to cut. The spawned worker's test shows that one cut equals another."""
    cut, kept = WindowSource.__getitem__, {}

    def remembered(source, index):
        simulator = source._simulator
        if not BUILT_IN[simulator.name].slow_frames:
            return cut(source, index)
        key = simulator.name, simulator.variant, source._offset, source._split, source._skip_solved, index
        simulator.factors = {}
        return kept.get(key) or kept.setdefault(key, cut(source, index))

    with patch.object(WindowSource, "__getitem__", remembered):
        yield


def is_cut_from_episodes(env_id):
    task, variant, shift = resolve(env_id)
    return shift is None and not task.draws_goals(variant)


def test_the_ids():
    shifts = ["", "-blur", "-colour_jitter", "-larger_agent", "-door_moved"]
    names = [f"TwoRoom{variant}{shift}" for variant in ("", "-crossroom") for shift in shifts]
    names += [
        "PushT",
        "PushT-larger_agent",
        "Wall-crosswall",
        "WallRandom-unseen",
        "WallRandom-crosswall-blur",
        "Reacher-heavier_arm",
        "PointMazeMedium",
        "PointMazeLarge-colour_jitter",
        "PushObj-unseen",
        "AntUMaze-blur",
        "Cube-larger_cube",
        "Scene-camera_tilted",
    ]
    assert {f"tempo/{name}-v0" for name in names} <= set(IDS) <= set(tempo_envs.env_ids())


@every_id
def test_check_env(env_id):
    env = make(env_id)
    check_env(env)
    check_env(env.unwrapped)


@every_id
def test_a_pickled_env_carries_on(env_id):
    env = make(env_id)
    action = np.resize(np.float32([0.3, -1]), env.action_space.shape)
    env.reset(seed=2)
    env.step(action)
    twin = pickle.loads(pickle.dumps(env))
    for _ in range(3):
        assert data_equivalence(env.step(action), twin.step(action), exact=True)
    assert data_equivalence(env.reset(), twin.reset(), exact=True)


@every_id
def test_the_spec_rebuilds_the_env(env_id):
    env = make(env_id, budget=7, image_size=48, severity=0.5)
    twin = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert data_equivalence(env.reset(seed=1), twin.reset(seed=1), exact=True)


def vector_cases():
    """Every way to vectorise each of TwoRoom's IDs. The other IDs, which are slower, take turns."""
    ways = list(product(["sync", "async"], AutoresetMode))
    for env_id, turn in zip(IDS, cycle(ways)):
        for way in ways if "TwoRoom" in env_id else [turn]:
            spawns = way[0] == "async" and env_id != "tempo/TwoRoom-v0"
            yield pytest.param(env_id, *way, marks=[pytest.mark.slow] * spawns)


@pytest.mark.parametrize(("env_id", "vectorization", "mode"), list(vector_cases()))
def test_vector_envs(env_id, vectorization, mode):
    torch.ones(400, 400).exp()  # a thread pool that a fork could inherit half of
    envs = gym.make_vec(env_id, 2, vectorization, {"autoreset_mode": mode}, budget=2, render_quality="fast")
    single = make(env_id, budget=2)
    obs, info = envs.reset(seed=3)
    frame, alone = single.reset(seed=4)
    assert info["window"].tolist() == [3, 4]
    assert np.array_equal(obs[1], frame) and np.array_equal(info["goal"][1], alone["goal"])

    windows = set()
    for _ in range(6):
        obs, _, terminated, truncated, info = envs.step(np.zeros(envs.action_space.shape, np.float32))
        assert obs in envs.observation_space and info["goal"].shape == obs.shape
        windows |= set(info["window"].tolist())
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})
    envs.close()
    assert len(windows) >= 4


@pytest.mark.skipif(sys.platform != "linux", reason="Mesa draws on Linux")
def test_drawing_leaves_no_thread_that_a_forked_worker_would_wait_for():
    make("tempo/Reacher-v0").reset(seed=0)
    threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
    assert threads and not [name for name in threads if "llvmpipe" in name or "disk$" in name]


def fifth_window(env_id):
    frame, info = make(f"tempo_envs:{env_id}", image_size=64).reset(seed=5)
    return frame, info["goal"]


@pytest.mark.slow
def test_a_spawned_worker_picks_the_same_windows():
    env_ids = [task.env_id(shift="colour_jitter") for task in WINDOWED]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        assert np.array_equal(list(worker.map(fifth_window, env_ids)), list(map(fifth_window, env_ids)))


@pytest.mark.parametrize("env_id", [one for one in IDS if is_cut_from_episodes(one)])
def test_a_window_replays_its_episode_exactly_and_no_frame_marks_its_goal(env_id):
    env, recorder = (make(env_id, image_size=64) for _ in range(2))
    for index in range(2):
        frame, info = env.reset(seed=index)
        window = window_of(env)
        episode = record_episode(recorder.unwrapped, window.start.seed)  # which has seen no window
        frames, states = [frame], [env.unwrapped.state()]
        for action in window.actions:
            frames.append(env.unwrapped.step(action)[0])
            states.append(env.unwrapped.state())
        rows = slice(len(window.start.actions), len(window.goal.actions) + 1)
        assert np.array_equal(states, episode.states[rows]) and np.array_equal(frames, episode.frames[rows])
        assert np.array_equal(frames[-1], info["goal"])


@pytest.mark.parametrize(
    "env_id", [one for one in IDS if resolve(one).shift in (None, "blur", "colour_jitter")]
)
def test_the_expert_reaches_the_goal(env_id):
    env = make(env_id, image_size=32, frame_stride=50)
    for window in range(3 if resolve(env_id).shift else 25):  # a corruption has its task's windows
        env.reset(seed=window)
        assert replay_expert(env), window


@every_id
def test_a_shift_keeps_the_window_and_a_clean_goal(env_id):
    scenario = resolve(env_id)
    clean, env = make(scenario._replace(shift=None).env_id), make(env_id)
    looks_the_same = scenario.shift in (None, *DYNAMICS_SHIFTS)
    for window in range(3):
        (clean_frame, clean_info), (frame, info) = clean.reset(seed=window), env.reset(seed=window)
        assert np.array_equal(info["goal"], clean_info["goal"])
        assert np.array_equal(window_of(env).actions, window_of(clean).actions)
        assert np.array_equal(frame, clean_frame) == looks_the_same
        assert np.array_equal(env.render(), frame)
    shifted_goal = make(env_id, shift_goal=True).reset(seed=2)[1]["goal"]
    assert np.array_equal(shifted_goal, clean_info["goal"]) == looks_the_same
    assert np.array_equal(make(env_id, severity=0).reset(seed=2)[0], clean_frame)


def test_registering_imports_nothing_heavy():
    program = (
        "import sys, gymnasium, tempo_agents; gymnasium.spec('tempo/TwoRoom-v0');"
        "print([name for name in ('torch', 'mujoco', 'stable_worldmodel') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
