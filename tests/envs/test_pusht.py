from itertools import islice

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tempo_agents import evaluate
from tempo_datasets import InputError
from tempo_envs.collection import Collection, collect
from tempo_envs.tasks.pusht import PushT

from helpers import window_of


@pytest.fixture(scope="module")
def table():
    return PushT()


def test_the_expert_places_the_block_at_the_pace_of_the_published_data(table):
    episodes, placed = [], 0
    for seed in range(30):
        episodes.append(list(table.play_expert(seed)))
        placed += np.allclose(table.state()[2:5], [256, 256, np.pi / 4], atol=[4, 4, 0.05], rtol=0)
    assert placed >= 28
    assert np.mean([len(actions) for actions in episodes]) == pytest.approx(125, abs=20)
    assert np.concatenate(episodes).std() == pytest.approx(0.21, abs=0.02)


@pytest.mark.parametrize("shift", [None, "larger_agent"])
def test_frames_are_the_simulators_own(shift):
    env = gym.make("tempo/PushT-v0", shift=shift)
    env.reset(seed=1)
    for action in window_of(env).actions:
        assert np.array_equal(env.step(action)[0], env.unwrapped._table.render())


@given(st.lists(st.floats(-15, 15), min_size=4, max_size=4), st.floats(0, 6.28), st.floats(-0.6, 0.6))
def test_success_is_the_simulators_rule(table, apart, angle, turn):
    goal = np.array([100, 100, 200, 200, angle, 0, 0])
    state = np.array([*(goal[:4] + apart), (angle + turn) % (2 * np.pi), 50, 50])
    assert table.reached(state, goal) == table._table.eval_state(goal, state)[0]


def test_the_larger_agent_is_half_as_wide_again_and_starts_clear_of_the_block():
    clean, larger = gym.make("tempo/PushT-v0"), gym.make("tempo/PushT-larger_agent-v0")
    adjusted = 0
    for window in range(12):
        (small, _), (large, info) = clean.reset(seed=window), larger.reset(seed=window)
        blue = [(frame[..., 2].astype(int) - frame[..., 0] > 100).sum() for frame in (small, large)]
        assert blue[1] / blue[0] == pytest.approx(1.5**2, rel=0.25)
        before, after = clean.unwrapped.state(), larger.unwrapped.state()
        assert np.array_equal(before[2:], after[2:])
        assert info["start_adjusted"] == (0 < np.linalg.norm(before[:2] - after[:2]) < 15)
        physics = larger.unwrapped._table
        assert min(part.point_query(physics.agent.position).distance for part in physics.block.shapes) > 22.4
        adjusted += info["start_adjusted"]
    assert 0 < adjusted < 12


def test_windows_in_which_the_block_moves_are_reported_apart():
    env, moving = gym.make("tempo/PushT-v0", image_size=32), 0
    for index in range(20):
        env.reset(seed=index)
        moving += np.linalg.norm((window_of(env).goal.state - window_of(env).start.state)[2:4]) > 20
    results = evaluate({}, "pusht", windows=20, image_size=32, frame_stride=50)
    nothing = results.rows()[2]
    assert nothing["condition"] == "pusht, offset 25, block moves over 20 px"
    assert 0 < nothing["windows"] == moving < 20 and nothing["success"] == 0


def test_detours_stay_out_of_held_out_episodes(table, tmp_path):
    file = collect("pusht", tmp_path / "data.h5", Collection(10, frame_stride=50, detour_share=1), workers=1)
    by_the_expert = [
        np.array_equal(episode.actions, list(islice(table.play_expert(episode.seed), len(episode.actions))))
        for episode in file.read(range(10))
    ]
    assert by_the_expert == [False] * 9 + [True]


def test_a_task_with_no_fixed_target_refuses_to_vary_it(tmp_path):
    with pytest.raises(InputError, match="Leave varied_share at 0"):
        collect("tworoom", tmp_path / "varied.h5", Collection(10, varied_share=0.01))
    assert not list(tmp_path.iterdir())


def test_varied_targets_take_the_block_elsewhere_in_the_same_scene(tmp_path):
    usual, varied = (
        list(collect("pusht", tmp_path / f"{share}.h5", Collection(10, varied_share=share)).read(range(10)))
        for share in (0, 1)
    )
    assert all(np.array_equal(a.frames[0], b.frames[0]) for a, b in zip(usual, varied, strict=True))
    assert np.array_equal(usual[9].frames, varied[9].frames)  # which is held out
    angles = [np.exp(1j * np.array([one.states[-1, 4] for one in kind[:9]])) for kind in (usual, varied)]
    assert abs(angles[0].mean()) > 0.9 > 0.6 > abs(angles[1].mean())
