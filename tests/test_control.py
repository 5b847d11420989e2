"""The real-time loop, and what it does when it is in doubt."""

import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

from tempo_agents import Controller, InOrder, InputError, TempoAgent, inputs
from tempo_agents.subgoals import Subgoal
from tempo_agents.world_models import CompactConfig, CompactWorldModel
from tempo_datasets import open_dataset

from helpers import QUICK, interrupt_call, starts
from outside_lab.own import robot_recording, seen_at


class Gated:
    """A search that waits to be let through, and notes its problems. Plan n is n / 100 throughout."""

    execute = 2

    def __init__(self):
        self.gate, self.problems = threading.Semaphore(0), []

    def __call__(self, problem):
        assert self.gate.acquire(timeout=60)
        self.problems.append(problem)
        return torch.full((1, 2, len(problem.mean)), len(self.problems) / 100)


def steps_of(controller, count, *arguments, wait=True):
    actions = []
    for _ in range(count):
        actions.append(round(100 * float(controller.step(*arguments)[0])))
        if wait:
            controller.wait()
    return actions


def test_the_controller_holds_still_while_a_plan_is_late(agent):
    (frame,), (goal,) = starts(1)
    with Controller(agent.with_settings(search=(search := Gated()))) as controller:
        for number in (1, 2):
            assert steps_of(controller, 3, frame, goal, wait=False) == [0] * 3 and controller.holding
            search.gate.release()
            controller.wait()
            assert steps_of(controller, 10, frame, goal, wait=False) == [number] * 10
        search.gate.release()


def test_the_controller_plans_from_the_predicted_state_and_the_executed_actions(agent):
    (frame,), (goal,) = starts(1)
    (search := Gated()).gate.release(9)
    with Controller(agent.with_settings(search=search)) as controller:
        assert steps_of(controller, 12, frame, goal, [0.5, 0.5]) == [0] + [1] * 10 + [2]
    problem, here = search.problems[1], agent.encode(frame)[0]
    assert torch.allclose(problem.past_actions[0], torch.tensor([[0.5], [0.01]]).expand(2, 10))
    past = torch.tensor([[0.0], [0.5]]).expand(1, 2, 10)
    expected = agent.world_model.rollout(here.expand(1, 3, -1), past, torch.full((1, 1, 1, 10), 0.01))
    assert torch.allclose(problem.context[0, -1], expected[0, 0, 0], atol=1e-5)


def test_a_goals_noise_restarts_nothing_and_a_new_goal_does(agent):
    frames, goals = starts(2, image_size=224)
    (search := Gated()).gate.release(9)
    noisy = (
        (goals[0] + np.random.default_rng(0).normal(0, 5, (11, 224, 224, 3))).clip(0, 255).astype(np.uint8)
    )
    with Controller(agent.with_settings(search=search)) as controller:
        assert [steps_of(controller, 1, frames[0], goal)[0] for goal in noisy] == [0] + [1] * 10
        assert steps_of(controller, 11, frames[0], frames[0]) == [0] + [3] * 10


def test_the_controller_reaches_goals():
    agent = TempoAgent.from_pretrained("lewm/tworoom", prior=True)
    with (
        gym.make("tempo/TwoRoom-v0", split="train", skip_solved=True) as env,
        Controller(agent) as controller,
    ):
        for window in range(3):
            controller.reset()
            (obs, info), over = env.reset(seed=window), False
            while not over:
                obs, _, terminated, truncated, info = env.step(controller.step(obs, info["goal"]))
                controller.wait()
                over = terminated or truncated
            assert terminated


def holding(*action):
    return lambda problem: torch.tensor(action * 5).expand(1, 5, -1).float()


def test_a_new_goal_lets_only_the_block_under_way_finish(agent):
    frames, goals = starts(1)
    (search := Gated()).gate.release()
    with Controller(agent.with_settings(search=search)) as controller:
        assert steps_of(controller, 3, frames[0], goals[0]) == [0, 1, 1]
        assert steps_of(controller, 8, frames[0], frames[0], wait=False) == [1] * 3 + [0] * 5
        search.gate.release(9)
        controller.wait()
        assert steps_of(controller, 1, frames[0], frames[0]) == [2]


def test_a_plan_that_was_begun_for_an_old_goal_never_runs(agent):
    frames, goals = starts(1)
    with Controller(agent.with_settings(search=(search := Gated()))) as controller:
        controller.step(frames[0], goals[0]), controller.step(frames[0], frames[0])
        search.gate.release(9)
        controller.wait()
        assert steps_of(controller, 1, frames[0], frames[0]) == [2]


def test_a_goal_on_the_move_does_not_keep_the_robot_waiting(agent):
    with gym.make("tempo/TwoRoom-v0") as env, Controller(agent) as controller:
        frame, held = env.reset(seed=0)[0], 0
        for _ in range(30):
            controller.step(frame, env.step(np.float32([0, 0.3]))[0])
            frame, held = np.roll(frame, 1, axis=0), held + controller.holding
            controller.wait()
    assert held <= 6


def test_it_takes_the_steps_of_a_goal_in_order(agent):
    frames, goals = starts(1)
    targets = []
    noting = agent.with_settings(search=lambda one: targets.append(one.target[0]) or holding(0, 0)(one))
    with Controller(noting) as controller:
        steps_of(controller, 3, frames[0], order := InOrder([goals[0], frames[0]]))
        steps_of(controller, 5, goals[0], order)
    assert torch.equal(torch.stack(targets), agent.encode(np.stack([goals[0], frames[0]])))


def test_a_goals_file_is_decoded_once_and_again_when_it_changes(agent, tmp_path, monkeypatch):
    frames, goals = starts(1)
    decodings = interrupt_call(monkeypatch, inputs, "decoded", 0)
    with Controller(agent) as controller:
        for count, image in enumerate((goals[0], frames[0]), 1):
            Image.fromarray(image).save(tmp_path / "goal.png")
            steps_of(controller, 7, frames[0], tmp_path / "goal.png")
            assert len(decodings) == count


def test_absolute_targets_are_held_where_the_hold_began(robot):
    goal = seen_at([2.5, 2.5])
    with Controller(robot.with_settings(search=(search := Gated()))) as controller:
        for sunk in (0, 0.005, 0.01):
            assert np.allclose(controller.step(seen_at([2.3, 2.6 - sunk]), goal), [2.3, 2.6])
        assert np.allclose(controller.step(seen_at([2.7, 2.2]), goal), [2.7, 2.2])  # someone moved it
        search.gate.release()
    with Controller(robot, hold=[2.4, 2.4]) as controller:
        assert np.allclose(controller.step(seen_at([2.3, 2.6]), goal), 2.4)


@pytest.mark.parametrize("way", [-1, 1])
def test_absolute_targets_do_not_walk_far_out_of_the_recordings(robot, way):
    agent, goal = robot.with_settings(search=holding(0.02 * way, 0.02 * way)), seen_at([2.5, 2.5])
    with Controller(agent) as controller:
        for step in (agent.act, controller.step):
            place = [2.5, 2.5]
            for _ in range(60):
                place = step(seen_at(place), goal)
                controller.wait()
            assert 0.4 <= way * (place[0] - 2.5) < 0.47  # they reach 0.4, by steps of under 0.07
    assert agent.parts.fenced(np.float32([3.2, 2.5]), np.float32([3.1, 2.5]))[0] == np.float32(3.1)


def test_it_never_guesses_how_to_hold():
    data, obs = open_dataset(robot_recording(), ["front"]), seen_at([2.3, 2.6])
    agent = TempoAgent.fit(CompactWorldModel(CompactConfig(2, 16)), data, steps=0, **QUICK)
    with pytest.raises(InputError, match="does not know how to hold"):
        Controller(agent)
    with Controller(agent, hold="repeat") as controller:
        with pytest.raises(InputError, match="present target"):
            controller.step(obs, obs)
        assert np.allclose(controller.step(obs, obs, executed=[2.3, 2.6]), [2.3, 2.6])
    with Controller(agent, hold="zero") as controller:  # though no recorded action is near 0
        assert not controller.step(obs, obs).any()


def test_after_an_error_of_the_planners_it_plans_again(agent):
    (frame,), (goal,) = starts(1)
    plans = iter([torch.zeros(1), torch.full((1, 5, 10), 0.07)])
    with Controller(agent.with_settings(search=lambda problem: next(plans))) as controller:
        with pytest.raises(InputError, match="A search must return"):
            steps_of(controller, 2, frame, goal)
        assert steps_of(controller, 3, frame, goal) == [0, 7, 7]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nothing_that_is_not_finite_leaves_the_agent(agent, bad):
    frames, goals = starts(1)
    scripted = type(
        "Scripted", (), {"aim": lambda _, here, goal: Subgoal(goal, actions=np.full((5, 2), bad))}
    )
    for stage in ({"search": holding(bad, 0)}, {"subgoals": scripted()}):
        with pytest.raises(InputError, match="finite"):
            agent.with_settings(**stage).act(frames, goals)
    with pytest.raises(InputError, match="finite"):
        agent.begin(frames, goals, np.full((1, 5, 2), bad))


def grainy(frame, rng):
    return (frame + rng.normal(0, 3, frame.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("fault", ["black", "capped", "white", "frozen"])
def test_it_holds_on_a_dead_camera_and_goes_on_when_that_is_back(fault):
    rng, reasons = np.random.default_rng(0), []
    with (
        gym.make("tempo/PushT-v0", goal_offset=50, budget=1000, image_size=96) as env,
        Controller(TempoAgent.from_pretrained("best/pusht")) as controller,
        pytest.warns(UserWarning, match="Holding the robot still"),
    ):
        obs, info = env.reset(seed=3)
        for step in range(45):
            if step <= 10:
                dead = {
                    "black": 0 * obs,
                    "capped": grainy(0 * obs + 4, rng),
                    "white": 0 * obs + 255,
                    "frozen": obs,
                }
            action = controller.step(dead[fault] if 10 <= step < 40 else obs, info["goal"])
            assert action.any() != controller.holding
            obs = env.step(action)[0]
            reasons.append(controller.reason)
            controller.wait()
    word, since = ("frozen", 27) if fault == "frozen" else ("blank", 10)
    assert all(word in reason for reason in reasons[since:40]) and reasons[-1] is None


def test_a_noisy_camera_that_repeats_itself_is_frozen_however_small_the_moves(agent):
    (frame,), (goal,) = starts(1)
    rng = np.random.default_rng(0)
    with Controller(agent.with_settings(search=holding(0.01, 0))) as controller:
        for _ in range(8):
            steps_of(controller, 1, last := grainy(frame, rng), goal)
        with pytest.warns(UserWarning, match="frozen"):
            assert steps_of(controller, 15, last, goal) == [1] * 9 + [0] * 6


@pytest.mark.parametrize(("action", "reason"), [((0, 0), None), ((-1, 0), "frozen, or the robot is blocked")])
@pytest.mark.filterwarnings("ignore:Holding")
def test_a_still_scene_in_a_simulator_is_a_fault_only_if_the_robot_should_move(agent, action, reason):
    with (
        gym.make("tempo/TwoRoom-v0", image_size=32, budget=1000) as env,
        Controller(agent.with_settings(search=holding(*action))) as controller,
    ):
        (obs, info), frames = env.reset(seed=0), []
        for _ in range(120):
            frames.append(obs := env.unwrapped.step(controller.step(obs, info["goal"]))[0])
            controller.wait()
    assert np.array_equal(frames[-1], frames[-40])
    assert reason in controller.reason if reason else not controller.holding


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"joints": np.degrees([2.3, 2.6])}, "joints"),
        ({"side": np.zeros((24, 32, 3), np.uint8)}, "side is blank"),
    ],
)
def test_one_bad_sensor_of_several_holds_the_robot_where_it_is(robot, change, reason):
    obs, goal = seen_at([2.3, 2.6]), seen_at([2.5, 2.5])
    with Controller(robot) as controller:
        steps_of(controller, 3, obs, goal)
        with pytest.warns(UserWarning, match=reason):
            assert np.allclose(controller.step(obs | change, goal), [2.3, 2.6], atol=0.06)
        assert reason in controller.reason


def test_it_gives_no_target_before_it_knows_where_the_robot_is(robot):
    with Controller(robot) as controller, pytest.raises(InputError, match="units"):
        controller.step(seen_at([2.3, 2.6]) | {"joints": [130, 150]}, seen_at([2.5, 2.5]))


@pytest.mark.filterwarnings("ignore:Holding the robot still")
def test_a_hold_that_nothing_can_end_becomes_an_error(agent):
    (frame,), (goal,) = starts(1)
    with Controller(agent.with_settings(search=holding(1, 0))) as controller:
        assert steps_of(controller, 100, frame, goal)[20:] == [0] * 80
        with pytest.raises(InputError, match="free the robot"):
            steps_of(controller, 30, frame, goal)
        controller.reset()
        assert steps_of(controller, 3, frame, goal)[-1] == 100
