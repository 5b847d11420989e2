import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import FrameStackObservation, GrayscaleObservation

import tempo_envs
from tempo_datasets import InputError
from tempo_envs import Blur, ColourJitter, GoalDict

from helpers import window_of
from outside_lab import Puck, circle, close_enough


def wall(**keywords):
    return gym.make("tempo/Wall-v0", image_size=48, skip_solved=True, **keywords)


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("states", [False, True])
def test_the_reward_is_that_of_the_goals_and_a_relabelled_goal_is_reached(states):
    check_env(env := GoalDict(wall(), states), skip_render_check=True)
    first, steps = env.reset(seed=1)[0], []
    for action in window_of(env).actions:
        steps.append(env.step(action))
        if steps[-1][2]:
            break
    achieved, desired = (
        np.stack([step[0][key] for step in steps]) for key in ("achieved_goal", "desired_goal")
    )
    infos, rewards = [step[4] for step in steps], [step[1] for step in steps]
    assert env.compute_reward(achieved, desired, infos).tolist() == rewards and sum(rewards) == 1
    assert env.compute_reward(achieved, achieved, infos).all()
    assert not env.compute_reward(achieved[-1], first["achieved_goal"], infos[-1])


@pytest.mark.parametrize("states", [False, True])
def test_stable_baselines3_trains_with_hindsight_replay(states):
    from stable_baselines3 import SAC, HerReplayBuffer

    sizes = {"buffer_size": 200, "batch_size": 16, "learning_starts": 25, "policy_kwargs": {"net_arch": [8]}}
    env = GoalDict(wall(budget=10), states)
    model = SAC(
        "MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, seed=0, device="cpu", **sizes
    ).learn(32)
    assert model._n_updates == 7 and 0 < model.replay_buffer.sample(100).rewards.mean() < 1


@pytest.mark.parametrize("corruption", [Blur, ColourJitter])
def test_a_corruption_keeps_the_shape_of_grey_stacked_and_dict_observations(corruption):
    def first(env):
        return env.reset(seed=0)[0]

    alone = first(corruption(wall(), 4))
    assert np.array_equal(first(corruption(FrameStackObservation(wall(), 2), 4)), [alone, alone])
    both = first(corruption(GoalDict(wall()), 4))
    assert np.array_equal(both["observation"], alone)
    assert np.array_equal(both["desired_goal"], wall().reset(seed=0)[1]["goal"])
    for keep in (False, True):
        grey, changed = (
            first(wrap(GrayscaleObservation(wall(), keep)))
            for wrap in (lambda env: env, lambda env: corruption(env, 4))
        )
        assert grey.shape == changed.shape and not np.array_equal(grey, changed)
    with pytest.raises(InputError, match="needs RGB or grey uint8 images"):
        corruption(gym.make("CartPole-v1"))


class Ledge(Puck):
    """A puck with a strength, whose episode ends at the right edge."""

    def __init__(self, strength, render_mode=None):
        super().__init__(render_mode)
        self.strength = strength

    def step(self, action):
        observation, *_ = super().step(self.strength * action)
        return observation, 0.0, bool(self.at[0] >= 0.85), False, {}


def weaken(env, severity):
    env.strength /= 1 + severity


def test_a_factory_with_keywords_a_shift_and_an_end_of_its_own():
    task = tempo_envs.register_task(
        Ledge,
        name="Ledge",
        success=close_enough,
        policy=circle,
        env_kwargs={"strength": 0.5},
        shifts={"weak": weaken},
    )
    plain, weak = (
        gym.make(one, goal_offset=10, budget=200, image_size=32) for one in (task, "tempo/Ledge-weak-v0")
    )
    for window in (0, 1, 1):
        assert np.array_equal(plain.reset(seed=window)[0], weak.reset(seed=window)[0])
        for env, strength in ((plain, 0.5), (weak, 0.25)):
            before = env.unwrapped.state()
            env.step(np.array([-1, 0]))
            assert (before - env.unwrapped.state())[0] == pytest.approx(0.02 * strength)
    plain.reset(seed=0, options={})
    steps = (plain.step(np.array([1, 2])) for _ in range(200))
    _, reward, *_, info = next(step for step in steps if step[2] and plain.unwrapped.state()[0] >= 0.85)
    assert not reward and not info["success"]
