import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from packaging.version import Version

from tempo_agents import evaluate
from tempo_envs.collection import record_episode

from helpers import python, window_of

MAZES = ["PointMazeMedium", "PointMazeLarge"]
RESET = "import gymnasium as gym; print(gym.make('tempo_envs:tempo/{}-v0').reset(seed=0)[0].sum())"
# In a process of its own, since its renderer cannot share one with ours.
THEIR_REACHER = """
import sys, numpy as np
from stable_worldmodel.envs.dmcontrol.reacher import ReacherDMControlWrapper
given, env, played = np.load(sys.argv[1]), ReacherDMControlWrapper(task="qpos_match"), {}
for density in (1000, 1500):
    values = {f"agent.{part}_density": np.float32([density]) for part in ("arm", "finger")}
    env.reset(seed=0, options={"state": given["start"], "variation_values": values})
    info = [env.step(action)[-1] for action in given["actions"]][-1]
    played |= {f"state{density}": np.append(info["qpos"], info["qvel"]), f"frame{density}": env.render()}
np.savez(sys.argv[2], **played)
"""


def first_frame(task, **keywords):
    return gym.make(f"tempo/{task}-v0", **keywords).reset(seed=0)[0]


@pytest.mark.slow
def test_two_tasks_in_one_process_draw_as_each_does_alone_with_no_variable_set():
    tasks = ["Reacher", "PointMazeMedium"]
    alone = [int(python(RESET.format(task)).stdout) for task in tasks]
    assert [first_frame(task).sum() for task in tasks * 2] == alone * 2


def test_a_program_may_import_mujoco_first():
    assert int(python(f"import mujoco; {RESET.format('Reacher')}").stdout) == first_frame("Reacher").sum()


def test_another_thread_draws_the_same_frame():
    frame = first_frame("Reacher")
    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(pool.submit(first_frame, "Reacher").result(), frame)
    assert np.array_equal(first_frame("Reacher"), frame)


@pytest.mark.slow
def test_torch_can_learn_after_a_frame_is_drawn():
    learn = "import torch; torch.optim.AdamW([torch.zeros(1, requires_grad=True)])"
    assert python(f"{RESET.format('Reacher')}; {learn}").returncode == 0


def test_a_missing_extra_is_named():
    error = python(f"import sys; sys.modules['ogbench'] = None; {RESET.format('Reacher')}").stderr
    assert "InputError: This task needs the mujoco extra" in error


@pytest.mark.skipif(sys.platform != "linux", reason="EGL is Linux's")
@pytest.mark.parametrize("task", ["Reacher", "PointMazeMedium"])
def test_missing_graphics_name_the_packages(task):
    error = python(RESET.format(task), __EGL_VENDOR_LIBRARY_FILENAMES="none.json").stderr
    assert "InputError: MuJoCo cannot draw" in error and "apt-get install libegl1" in error


@pytest.mark.parametrize("task", ["Reacher", "PointMazeMedium"])
def test_light_frames_are_near_the_default_ones_and_fast_ones_are_darker(task):
    default, light, fast = (
        first_frame(task, render_quality=quality, image_size=32).astype(int)
        for quality in ("default", "light", "fast")
    )
    assert 0 < np.abs(light - default).mean() < 0.1 and fast.mean() < default.mean() - 10


def test_floors_draw_only_their_first_and_last_frames(monkeypatch):
    simulator = type(gym.make("tempo/Reacher-v0").unwrapped)
    draw, drawn = simulator.draw, []
    monkeypatch.setattr(simulator, "draw", lambda self: drawn.append(self) or draw(self))
    evaluate({}, "reacher", windows=1, render_quality="light")
    assert len(drawn) == 1 + 2 * 2  # the goal too


@pytest.mark.slow
def test_reacher_moves_and_looks_as_in_stable_worldmodel_with_either_arm(tmp_path):
    shifts = {1000: None, 1500: "heavier_arm"}
    envs = {density: gym.make("tempo/Reacher-stockfloor-v0", shift=one) for density, one in shifts.items()}
    for env in envs.values():
        env.reset(seed=0)
    window = window_of(envs[1000])
    np.savez(tmp_path / "given.npz", start=window.start.state, actions=window.actions)
    done = python(THEIR_REACHER, tmp_path / "given.npz", tmp_path / "played.npz", keep_graphics=True)
    assert done.returncode == 0, done.stderr
    theirs = np.load(tmp_path / "played.npz")
    for density, env in envs.items():
        frame = [env.unwrapped.step(action)[0] for action in window.actions][-1]
        assert env.unwrapped.state() == pytest.approx(theirs[f"state{density}"], abs=1e-5)
        assert np.abs(frame.astype(int) - theirs[f"frame{density}"]).mean() < 0.01
    assert np.abs(theirs["state1000"] - theirs["state1500"]).max() > 0.05


def test_reachers_floor_is_lit_as_in_the_shipped_agents_frames_on_every_version():
    assert first_frame("Reacher")[60, 184:212:12, 2] == pytest.approx([141, 137, 136], abs=1)


def test_reachers_floor_is_a_checker_on_every_version_unless_the_stock_one_is_asked_for():
    def has_squares(task):
        left, right = first_frame(task)[200, [104, 120], 2].astype(int)
        return abs(left - right) > 20

    assert has_squares("Reacher")
    assert has_squares("Reacher-stockfloor") == (Version(version("mujoco")) < Version("3.12"))


@pytest.mark.parametrize(
    ("task", "apart", "reached"),
    [
        ("Reacher", [2 * np.pi, 0, 0, 0], False),
        ("Reacher-wrapped", [2 * np.pi + 0.049, 0, 0, 0], True),
        ("Reacher-wrapped", [2 * np.pi + 0.051, 0, 0, 0], False),
        ("Reacher", [0.049, -0.049, 9, 9], True),
        ("Reacher", [0, 0.051, 0, 0], False),
        ("PointMazeLarge", [0.7, 0.7, 9, 9], True),
        ("PointMazeLarge", [0.72, 0.72, 0, 0], False),
    ],
)
def test_success(task, apart, reached):
    assert gym.make(f"tempo/{task}-v0").unwrapped.reached(np.ones(4) + apart, np.ones(4)) == reached


@pytest.mark.parametrize("task", MAZES)
def test_the_maze_expert_takes_the_shortest_way_and_detours_meet_the_walls(task):
    simulator = gym.make(f"tempo/{task}-v0").unwrapped
    maze, blocked = simulator._maze, {False: 0, True: 0}
    for seed, detours in product(range(8), blocked):
        steps, target, cells_left = simulator.play_expert(seed, detours), simulator._target, []
        at = simulator.state()[:2]
        to_target = maze.get_oracle_subgoal(at, target)[1]
        for action in steps:
            before, at = at, simulator.state()[:2]
            cells_left.append(to_target[maze.xy_to_ij(at)])
            blocked[detours] += np.linalg.norm(at - before - 0.2 * action) > 0.05
        assert detours or min(cells_left) <= max(cells_left[0] - 6, 0)
    assert blocked[True] > 2 * blocked[False]


@pytest.mark.parametrize("task", MAZES)
def test_only_the_ball_differs_between_maze_frames(task):
    simulator = gym.make(f"tempo/{task}-v0", frame_stride=200, render_quality="light").unwrapped
    first, second = (record_episode(simulator, seed).frames[0].astype(int) for seed in (0, 1))
    assert 0 < (np.abs(first - second).max(-1) > 10).mean() < 0.01
    assert [
        geom
        for geom in range(simulator._maze.model.ngeom)
        if simulator._maze.model.geom(geom).name == "target"
    ] == []


@pytest.mark.slow
def test_a_program_that_draws_two_tasks_ends_without_a_traceback():
    done = python("; ".join(RESET.format(task) for task in ("Reacher", "Cube")))
    assert done.returncode == 0 and "Traceback" not in done.stderr
