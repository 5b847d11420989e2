"""Goals of several pictures, and an agent's own goal."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

from tempo_agents import AnyOf, InOrder, InputError, TempoAgent, evaluate
from tempo_envs.simulator import Snapshot

from helpers import starts
from outside_lab.own import seen_at

FRAMES, GOALS = starts(3)


def room_at(*places):
    with gym.make("tempo/TwoRoom-v0", image_size=32) as env:
        env.reset(seed=0)
        at = [Snapshot(0, np.zeros((0, 2)), np.array(one, float), False) for one in places]
        return [env.unwrapped.reset(options={"start": one})[0] for one in at]


def test_one_example_is_that_picture(agent):
    for goal in (AnyOf(GOALS[:1]), InOrder(GOALS[:1])):
        assert np.array_equal(agent.plan(FRAMES[0], goal), agent.plan(FRAMES[0], GOALS[0]))


def test_it_heads_for_the_nearest_example(agent):
    here, near, far = room_at((50, 50), (60, 80), (180, 180))
    assert np.array_equal(agent.explain(here, AnyOf([far, near])).subgoal, agent.encode(near)[0])
    assert agent.steps_to_goal(here, AnyOf([far, near])) == pytest.approx(
        agent.steps_to_goal(here, near), 1e-4
    )
    assert agent.reached(np.stack([here, near, far]), AnyOf([far, near])).tolist() == [False, True, True]


def test_what_differs_between_examples_does_not_count(robot):
    """The side camera shows y, and the examples agree on x alone."""
    examples = [seen_at([2.5, y]) for y in (2.15, 2.2, 2.8, 2.85)]
    between, beside = seen_at([2.5, 2.5]), seen_at([2.25, 2.3])
    assert not any(robot.reached(between, one) for one in examples)
    assert robot.reached(between, AnyOf(examples)) and not robot.reached(beside, AnyOf(examples))


def test_it_goes_out_and_comes_back():
    agent = TempoAgent.from_pretrained("best/tworoom", device="cpu")
    with gym.make("tempo/TwoRoom-v0", image_size=32, split="train") as env:
        frame, places = env.reset(seed=0)[0], [home := env.unwrapped.state()]
        away = [home[0], 200 if home[1] < 112 else 30]
        goal = InOrder([*room_at(away), frame])
        assert agent.steps_to_goal(frame, goal) > 1.9 * agent.steps_to_goal(frame, *room_at(away)) > 20
        while not agent.reached(frame, goal) and len(places) < 200:
            frame = env.unwrapped.step(agent.act(frame, goal))[0]
            places.append(env.unwrapped.state())
    assert np.linalg.norm(np.subtract(places, away), axis=1).min() < 25
    assert np.linalg.norm(places[-1] - home) < 25 and len(places) < 200


def test_reached_follows_an_order_by_itself_until_a_reset(agent):
    a, b = room_at((50, 50), (50, 180))
    order = InOrder([b, a])
    assert [bool(agent.reached(one, order)) for one in (a, b, a)] == [False, False, True]
    agent.reset()
    assert not agent.reached(a, order)
    agent.act(a, order)
    assert [bool(agent.reached(one, order)) for one in (b, a)] == [False, True]
    agent.reset([True])
    assert not agent.reached(a, order)


def test_a_video_gives_its_frames_up_to_the_last(tmp_path):
    imageio = pytest.importorskip("imageio.v3")
    imageio.imwrite(
        tmp_path / "demo.mp4", np.stack([np.full((32, 32, 3), 4 * one, np.uint8) for one in range(60)])
    )
    shades = [one.mean() / 4 for one in InOrder.from_video(tmp_path / "demo.mp4").goals]
    assert shades == pytest.approx([9, 34, 59], abs=0.6)


def test_an_agent_is_saved_with_its_goal(robot, tmp_path):
    obs, agent = seen_at([2.3, 2.6]), robot.with_settings()
    Image.fromarray(seen_at([2.6, 2.6])["front"]).save(tmp_path / "last.png")
    agent.goal = goal = InOrder([AnyOf([seen_at([2.5, 2.2]), seen_at([2.5, 2.8])]), tmp_path / "last.png"])
    agent.save_pretrained(tmp_path / "agent")
    loaded = TempoAgent.from_pretrained(tmp_path / "agent", device="cpu")
    assert np.array_equal(loaded.act(obs), robot.with_settings().act(obs, goal))
    assert np.array_equal(robot.plan(obs, loaded.goal), robot.plan(obs, goal)) and robot.goal is None
    assert [type(one).__name__ for one in (loaded.goal, loaded.goal.goals[0])] == ["InOrder", "AnyOf"]


def test_evaluate_shows_the_arms_a_goal(agent):
    targets = []
    noting = agent.with_settings(search=lambda one: targets.append(one.target[0]) or torch.zeros(1, 5, 10))
    evaluate({"mine": noting}, "tworoom", windows=2, budget=3, image_size=32, goal=GOALS[2])
    assert len(targets) == 2 and all(one.equal(agent.encode(GOALS[2])[0]) for one in targets)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: AnyOf([]), "at least one"),
        (lambda: AnyOf(GOALS[0]), "takes a list"),
        (lambda: InOrder("goal.png"), "takes a list"),
        (lambda: AnyOf([InOrder(GOALS)]), "put each AnyOf in an InOrder"),
        (lambda: AnyOf([GOALS[0]] * 257), "at most 256"),
    ],
)
def test_a_goal_that_cannot_be_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
