import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import ks_2samp

from tempo_datasets import InputError
from tempo_envs import GoalWindow

from helpers import replay_expert, window_of

ID, STILL = "tempo/TwoRoom-v0", np.zeros(2, np.float32)


@pytest.mark.parametrize("offset", [1, 50, 75, 100])
def test_a_window_spans_its_offset_and_ends_in_its_goal(offset):
    env = gym.make(ID, goal_offset=offset)
    _, info = env.reset(seed=offset)
    assert len(window_of(env).actions) == offset
    for action in window_of(env).actions:
        frame, *_ = env.unwrapped.step(action)
    assert np.array_equal(frame, info["goal"])


@pytest.mark.parametrize(("env_id", "budget"), [(ID, 50), ("tempo/TwoRoom-crossroom-v0", 150)])
def test_the_budget_truncates(env_id, budget):
    env = gym.make(env_id, skip_solved=True, frame_stride=50)
    env.reset(seed=0)
    ends = [env.step(STILL)[1:4] for _ in range(budget)]
    assert ends == [(0, False, False)] * (budget - 1) + [(0, False, True)]


def test_solved_starts_are_flagged_or_skipped():
    env, skipping = (gym.make(ID, goal_offset=5, image_size=8, skip_solved=skip) for skip in (False, True))
    flags = []
    for window in range(20):
        flags.append(env.reset(seed=window)[1]["solved_at_start"])
        assert env.step(STILL)[2] == flags[-1]
        assert not skipping.reset(seed=window)[1]["solved_at_start"]
    assert any(flags)


def test_simulated_starts_are_uniform_over_rows():
    env = gym.make(ID, goal_offset=40, image_size=8)
    lengths = [len(list(env.unwrapped.play_expert(seed))) for seed in range(300)]
    every_row = np.concatenate([np.arange(length - 40 + 1) for length in lengths])
    source = env.get_wrapper_attr("_windows")
    assert ks_2samp([len(source[window].start.actions) for window in range(400)], every_row).pvalue > 0.01


def test_evaluation_windows_avoid_training_episodes(dataset):
    trained = {episode.seed for episode in dataset.read(dataset.indices("train"))}
    held_out = {episode.seed for episode in dataset.read(dataset.indices("eval"))}

    def seeds(**keywords):
        env = gym.make(ID, image_size=8, **keywords)
        return {(env.reset(seed=window), window_of(env).start.seed)[1] for window in range(15)}

    assert {seed % 2 for seed in trained | seeds(split="train")} == {0}
    assert {seed % 2 for seed in held_out | seeds()} == {1}
    assert seeds(dataset=dataset.path) <= held_out
    assert seeds(dataset=dataset.path, split="train") <= trained


def test_a_data_set_window_restores_the_stored_frames(dataset):
    env = gym.make(ID, dataset=dataset.path, image_size=32, goal_offset=50)
    episodes = {episode.seed: episode for episode in dataset.read(dataset.indices("eval"))}
    for window in range(5):
        frame, info = env.reset(seed=window)
        start = window_of(env).start
        stored, row = episodes[start.seed].frames, len(start.actions) // 5
        assert np.array_equal(frame, stored[row]) and np.array_equal(info["goal"], stored[row + 10])
        assert replay_expert(env)


def test_a_stride_redraws_every_fifth_frame_and_the_last():
    full, strided = (gym.make(ID, budget=13, skip_solved=True, frame_stride=stride) for stride in (1, 5))
    frames = [[env.reset(seed=0)[0]] + [env.step([0, 0.1])[0] for _ in range(13)] for env in (full, strided)]
    for step, frame in enumerate(frames[1]):
        assert np.array_equal(frame, frames[0][step if step == 13 else step - step % 5])
    assert not np.array_equal(frames[0][13], frames[0][10])


def test_unseeded_resets_follow_the_seed_under_any_shift():
    def windows(env_id):
        env = gym.make(env_id, image_size=8)
        return [env.reset(seed=seed)[1]["window"] for seed in (7, None, None)]

    assert windows(ID) == windows("tempo/TwoRoom-color_jitter-v0")
    assert len(set(windows(ID))) == 3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"goal_offset": 101}, "longer than any episode of TwoRoom. Choose at most 100"),
        ({"goal_offset": 0}, "goal_offset must be a whole number"),
        ({"budget": 2.5}, "budget must be a whole number"),
        ({"split": "test"}, "train, eval"),
        ({"shift": "fog"}, "blur, colour_jitter, larger_agent, door_moved"),
        ({"shift": "blur", "severity": -1}, "severity must be a number from 0"),
        ({"shift": "larger_agent", "severity": 2}, "from 0 to 1.4"),
        ({"render_quality": "best"}, "default, light, fast"),
        ({"image_size": 5000}, "at most 1024"),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(InputError, match=message):
        gym.make(ID, **keywords)


@pytest.mark.parametrize(("offset", "message"), [(105, "longer than any episode"), (12, "multiple")])
def test_offsets_that_a_data_set_cannot_give(dataset, offset, message):
    with pytest.raises(InputError, match=message):
        gym.make(ID, dataset=dataset.path, goal_offset=offset)


@pytest.mark.parametrize("action", [[0, 0, 0], [np.nan, 0], [[0, 0]]])
def test_bad_actions(action):
    env = gym.make(ID, disable_env_checker=True)
    env.reset(seed=0)
    with pytest.raises(InputError, match=r"finite with shape \(2,\)"):
        env.step(action)


def test_a_goal_window_needs_an_env_that_draws():
    with pytest.raises(InputError, match='render_mode="rgb_array"'):
        GoalWindow(gym.make("Pendulum-v1"))
