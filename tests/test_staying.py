from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from tempo_agents import Controller, InOrder, InputError, TempoAgent, evaluate

from helpers import QUICK, starts, window_of


def test_it_holds_still_at_its_goal_but_not_at_an_earlier_step():
    agent, ((here,), (other,)) = TempoAgent.from_pretrained("best/tworoom"), starts(1)
    assert not np.any([agent.act(here, here) for _ in range(10)])
    assert agent.act(here, InOrder([here, other])).any()
    assert agent.with_settings(stay=False).act(here, here).any()


def test_it_moves_again_when_it_is_disturbed():
    agent = TempoAgent.from_pretrained("best/tworoom")
    with gym.make("tempo/TwoRoom-v0", budget=200, **agent.env_kwargs) as env:
        frame, info = env.reset(seed=0)
        simulator, goal, errors = env.unwrapped, window_of(env).goal.state, []
        for step in range(110):
            action = agent.act(frame, info["goal"])
            frame, *_ = env.step(np.sign(112 - goal[:2]) * [0, 1] if 50 <= step < 60 else action)
            errors.append(simulator.error(simulator.state(), goal))
    assert max(errors[35:50] + errors[-10:]) < 16 < errors[59]


def test_a_controller_stays_too():
    agent, ((here,), _) = TempoAgent.from_pretrained("best/tworoom"), starts(1)
    with Controller(agent) as controller:
        for _ in range(15):
            assert not controller.step(here, here).any()
            controller.wait()
        assert not controller.holding


def test_it_never_guesses_how_to_hold(agent):
    with pytest.raises(InputError, match="knows how to hold"):
        TempoAgent(replace(agent.parts, hold=None), agent.settings.changed(stay=True), agent.device)


def test_an_agent_that_holds_by_repeating_is_never_sent_to_zero(agent, monkeypatch):
    monkeypatch.setattr(agent.world_model, "predict", lambda latents, _: latents[-1])
    repeating = TempoAgent(
        replace(agent.parts, hold="repeat"), agent.settings.changed(stay=True), agent.device
    )
    frames, _ = starts(1)
    repeating.begin(frames, frames, np.full((1, 5, 2), 0.03, np.float32))
    assert np.array([repeating.act(frames, frames) for _ in range(10)]) == pytest.approx(0.03)


def test_more_episodes_end_at_their_goal():
    best = TempoAgent.from_pretrained("best/wallrandom", **QUICK)
    arms = {"stays": best, "passes": best.with_settings(stay=False)}
    rows = evaluate(
        arms, "wallrandom", windows=20, goal_offset=40, split="train", hold=True, **best.env_kwargs
    ).rows()
    assert rows[2]["success_at_end"] >= rows[3]["success_at_end"] + 15


@pytest.mark.slow
def test_an_agent_of_offsets_never_repeats_one_to_stay(robot):
    repeating = TempoAgent(
        replace(robot.parts, hold="repeat"), robot.settings.changed(stay=True), robot.device
    )
    assert not repeating.decider.staying.repeats


def test_staying_follows_a_controllers_own_way_to_hold():
    agent = TempoAgent.from_pretrained("best/tworoom")
    with Controller(agent, hold="repeat") as repeating, Controller(agent, hold=[0.1, 0]) as parked:
        assert repeating._decider.staying.repeats and not parked._decider.settings.stay
