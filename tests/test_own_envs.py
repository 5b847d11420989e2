"""Discrete actions, ordinary Gymnasium envs, and `tempo make --task`."""

import itertools
import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import tempo_envs
from tempo_agents import InputError, TempoAgent, evaluate
from tempo_agents.cli import main
from tempo_agents.experiments.results import Results
from tempo_agents.making import pipeline as making
from tempo_agents.making.trial import ARMS
from tempo_datasets import Episode
from tempo_envs import GoalWindow
from tempo_envs.collection import Collection, collect
from tempo_envs.registry import resolve

from helpers import QUICK, interrupt_call, replay_expert, starts
from outside_lab import SPEED, CentroidModel, Puck, close_enough
from outside_lab.own import KEY_PUCK, MOVES


class KeyModel(CentroidModel):
    def rollout(self, latents, past_actions, candidates):
        assert candidates.equal(candidates.round())
        moves = torch.tensor(list(MOVES.values()))[candidates.long() - 3].sum(-2)
        return latents[:, None, -1:] + SPEED * moves.cumsum(2)


@pytest.fixture(scope="module")
def key_data(tmp_path_factory):
    return collect(
        KEY_PUCK, tmp_path_factory.mktemp("keys") / "keys.h5", Collection(12, frame_stride=1), workers=1
    )


def test_a_discrete_task_is_a_discrete_env():
    env = gym.make(KEY_PUCK, image_size=32, skip_solved=True)
    assert env.action_space == gym.spaces.Discrete(5, start=3)
    check_env(env)
    env.reset(seed=0)
    assert replay_expert(env)
    for action in (2, 4.5, [4, 4]):
        with pytest.raises(InputError, match="must be one of"):
            env.step(action)


def test_the_categorical_search_reaches_goals_that_chance_does_not(key_data, tmp_path):
    agent = TempoAgent.fit(KeyModel(), key_data, kappa=10, max_gap=30, steps=50, prior=True, **QUICK)
    arms = {"guided": agent, "categorical": agent.with_settings(prior=False)}
    _, random, guided, categorical = evaluate(
        arms, KEY_PUCK, windows=10, image_size=32, skip_solved=True
    ).rows()
    assert min(guided["success"], categorical["success"]) >= 90 and random["success"] <= 50
    agent.save_pretrained(tmp_path / "agent")
    frames, goals = starts(2, KEY_PUCK)
    action = TempoAgent.from_pretrained(tmp_path / "agent", world_model=KeyModel()).act(frames[0], goals[0])
    assert gym.spaces.Discrete(5, start=3).contains(action)
    assert arms["categorical"].with_settings().act(frames, goals).shape == (2,)


def test_integer_actions_in_data_are_planned_as_integers(key_data):
    episodes = [Episode(one.frames, one.actions[:, 0].astype(int)) for one in key_data.read(range(4))]
    agent = TempoAgent.fit(KeyModel(), episodes, kappa=10, max_gap=30, steps=1, preset="fast")
    assert set(agent.plan(*starts(3, KEY_PUCK)).ravel()) <= set(MOVES)


@pytest.mark.parametrize("success", [close_enough, None])
def test_goal_window_on_an_ordinary_env(success):
    env = GoalWindow(gym.make("Puck-v0", render_mode="rgb_array"), 60, skip_solved=True, success=success)
    for window in range(3):
        frame, info = env.reset(seed=window)
        assert frame.shape == info["goal"].shape == (224, 224, 3) and replay_expert(env)
    env.reset(seed=0)  # its budget of 120 steps outlasts the env's own time limit of 90
    ends = [env.step(np.zeros(2, np.float32))[2:4] for _ in range(120)]
    assert ends == [(False, False)] * 119 + [(False, True)]


def test_an_env_that_was_never_made_a_task_gets_a_stated_rule():
    gym.register("PlainPuck-v0", entry_point=Puck)
    with pytest.warns(UserWarning, match="random actions.*twentieth"):
        simulator = resolve("outside_lab:PlainPuck-v0").task.make_simulator()
    assert simulator.reached(np.array([0.5, 0.5]), np.array([0.54, 0.5]))
    assert not simulator.reached(np.array([0.5, 0.5]), np.array([0.56, 0.5]))


@pytest.mark.slow
def test_one_command_takes_an_env_to_an_agent_and_resumes(in_tmp, monkeypatch, capsys):
    command = ["make", "--task", "outside_lab.own:KeyPuck-v0", "--minutes", "0.2", "--out", "mine"]
    trained = interrupt_call(monkeypatch, making, "train_world_model", 2)
    interrupt_call(monkeypatch, making, "fit_agent", 1)
    assert main(command) == 130 and main(command) == 0 and len(trained) == 1
    said = "".join(capsys.readouterr())
    assert all(
        part in said for part in ("Recording", "Chosen:", "will take about", "nothing moves", "random")
    )
    agent = TempoAgent.from_pretrained("mine")
    assert agent.parts.prior and agent.parts.decoder and agent.world_model.config.choices == 5
    arms = [name for name in ARMS if "retrying" not in name]  # a discrete choice cannot be taken back
    assert [row["arm"] for row in Results.load("mine/result").rows()][2:] == arms
    assert "What was chosen" in (in_tmp / "mine/report.html").read_text()
    assert main(command) == 2 and "exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give a shipped"),
        (["lewm/pusht", "--task", "pusht"], "sets its task"),
        (["--task", "pusht-blur"], "plain task"),
        (["--task", "pusht", "--minutes", "0"], "minutes"),
        (["--task", "pusht", "--proprio", "state"], "take --dataset"),
        (["--task", "pusht", "--one-goal"], "from its recordings"),
        (["--dataset", "data.h5", "--from", "best/pusht", "--one-goal"], "from its recordings"),
    ],
)
def test_make_refuses(flags, message, in_tmp, capsys):
    assert main(["make", *flags]) == 2 and message in capsys.readouterr().err


def counting(period):
    steps = itertools.count()
    return lambda observation, rng: [next(steps) // period % 2, 0]


@pytest.mark.parametrize(
    "policy",
    [counting(1), counting(150), lambda observation, rng: [random.random(), 0]],
    ids=["1", "150", "rng"],
)
def test_a_policy_that_would_give_one_seed_two_windows_is_refused(policy):
    task = tempo_envs.register_task(Puck, policy=policy, name=f"Stateful{id(policy)}", episode_steps=200)
    with pytest.raises(InputError, match="Keep no state"):
        gym.make(task, image_size=32).reset(seed=0)
