"""From a robot's recordings to an agent."""

import json
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tempo_agents import InputError, TempoAgent
from tempo_agents.cli import main
from tempo_agents.experiments.inspection import describe
from tempo_agents.experiments.offline import beats_its_floors, score_offline, score_table
from tempo_agents.world_models import CompactConfig, CompactWorldModel
from tempo_datasets import open_dataset
from tempo_datasets.actions import look_absolute
from tempo_datasets.frames import resize
from tempo_datasets.sensors import LEVELS, Sensors
from tempo_envs.collection import record_episode
from tempo_envs.registry import resolve
from tempo_envs.task_data import open_for

from helpers import QUICK, starts
from helpers import ROBOT_COLUMNS as COLUMNS
from outside_lab.own import robot_recording, seen_at

RECORDING = robot_recording()


@given(st.lists(st.floats(-3, 5), min_size=1, max_size=64), st.sampled_from([16, 32, 64]))
def test_proprioception_survives_resizing(values, side):
    sensors = Sensors({"eye": [8, 8]}, {"arm": [[-3] * len(values), [5] * len(values)]})
    frame = resize(sensors.frames({"eye": np.full((8, 8, 3), 9, np.uint8), "arm": values}), 2 * side)
    cells = frame[: side : side // 8, side :: side // 8].reshape(64, 3)[: len(values)].astype(float)
    assert (frame[:side, :side] == 9).all()
    assert np.allclose((256 * cells[:, 0] + cells[:, 1]) / LEVELS * 8 - 3, values, atol=1e-4)


def test_two_cameras_and_absolute_targets_reach_a_goal(robot):
    for place, goal in (([2.3, 2.7], [2.45, 2.55]), ([2.6, 2.4], [2.45, 2.3])):
        assert not robot.reached(seen_at(place), seen_at(goal))
        for _ in range(30):
            place = robot.act(seen_at(place), seen_at(goal))
        assert np.abs(place - goal).max() < 0.05 and robot.reached(seen_at(place), seen_at(goal))


def test_a_goal_may_be_one_image_or_its_file(robot, tmp_path):
    places = [[x, 2.5] for x in (2.25, 2.5, 2.75)]
    whole = torch.cat([robot.encode(seen_at(place)) for place in places])
    alone = torch.cat([robot.encode(seen_at(place)["front"], goals=True) for place in places])
    assert torch.cdist(alone, whole).argmin(1).tolist() == [0, 1, 2]
    obs, image = seen_at(places[0]), seen_at(places[2])["front"]
    Image.fromarray(image).convert("RGBA").save(tmp_path / "goal.png")
    assert np.array_equal(robot.plan(obs, tmp_path / "goal.png"), robot.plan(obs, image))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda obs: obs["front"], "must be a dict of front, side, joints"),
        (lambda obs: {"front": obs["front"]}, "lacks side, joints"),
        (lambda obs: obs | {"joints": [1, np.nan]}, "finite"),
        (lambda obs: obs | {"joints": [1, 2, 3]}, "shape"),
    ],
)
def test_a_wrong_observation_is_named(robot, change, message):
    with pytest.raises(InputError, match=message):
        robot.act(change(seen_at([2.5, 2.5])), seen_at([2.4, 2.4]))


def test_a_goal_file_that_is_no_image(agent, tmp_path):
    (tmp_path / "goal.png").write_text("a goal")
    for name in ("goal.png", "missing.png"):
        with pytest.raises(InputError, match="Cannot read an image"):
            agent.act(starts(1)[0], tmp_path / name)


def test_a_goal_file_of_16_bits_is_scaled_and_not_clipped(agent, tmp_path):
    (frame,), (goal,) = starts(1)
    grey = goal[..., 1]
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "goal.png")
    assert np.array_equal(agent.plan(frame, tmp_path / "goal.png"), agent.plan(frame, np.dstack([grey] * 3)))


def test_another_aspect_or_scene_is_warned_of(agent):
    (frame,), (goal,) = starts(1, image_size=224)
    with warnings.catch_warnings(action="error"):
        agent.plan(frame, goal)
    with pytest.warns(UserWarning, match="224 x 298 px, another aspect"):
        agent.plan(np.pad(frame, [(0, 0), (37, 37), (0, 0)]), goal)
    with pytest.warns(UserWarning, match="does not look like"):
        agent.plan(frame, (goal * 0.95).astype(np.uint8))


def test_a_column_that_the_agent_sees_is_not_said_to_be_left_out():
    assert describe(open_dataset(RECORDING, ["front"]), None)[-1].endswith(": side, joints.")
    assert describe(open_dataset(RECORDING, COLUMNS), None)[-1].endswith(": nothing.")


def test_targets_are_told_from_velocities():
    targets = RECORDING["action"].reshape(20, 40, 2)
    smooth_speeds = targets - targets[:, :1]
    assert (
        look_absolute(targets)
        and not look_absolute(smooth_speeds)
        and not look_absolute(np.diff(targets, axis=1))
    )


def test_the_offline_score_tells_a_true_model_from_a_blind_one(robot):
    data = open_dataset(RECORDING, COLUMNS)
    score = score_offline(robot, data, 30)
    assert np.mean(score["rank"]["agent"]) > 80
    assert np.mean(score["action_error"]["agent"]) < 2 * np.mean(score["action_error"]["floor"])
    blind = robot.with_settings(cost=lambda path, plans, goal: torch.zeros(plans.shape[:2]))
    assert score_offline(blind, data, 30)["rank"]["agent"] == [50] * 30
    assert np.mean(score["action_error"]["agent"]) < np.mean(score["action_error"]["wrong_goal"])


@pytest.mark.filterwarnings("ignore:This goal does not look")
def test_the_harder_floors_are_exact_on_episodes_that_repeat():
    rng, agent = (
        np.random.default_rng(0),
        TempoAgent.from_pretrained("lewm/tworoom", samples=30, iterations=1),
    )
    frames, ramp = (
        rng.integers(256, size=(29, 32, 32, 3), dtype=np.uint8),
        np.arange(29.0)[:, None] * [0.01, 0],
    )
    rows = {"img": np.tile(frames, (10, 1, 1, 1)), "action": np.tile(ramp, (10, 1))}
    score = score_offline(agent, open_dataset(rows | {"episode_ends": 29 * np.arange(1, 11)}), 12)
    errors, std = score["action_error"], agent.parts.actions.std[0]
    assert errors["nearest"] == [0] * 12
    behind = np.sqrt(np.mean(np.square(0.01 * np.arange(1, 26) / std)) / 2)
    assert np.median(errors["repeat"]) == pytest.approx(behind, rel=1e-4)
    assert len(score_table(score)) == 6
    assert beats_its_floors(
        {"action_error": {"agent": [1], "floor": [2], "nearest": [0]}, "rank": {"agent": [60], "floor": [50]}}
    )


def test_the_offline_score_keeps_the_agents_scale_of_proprioception(robot):
    held_out = np.concatenate([np.arange(40) + 40 * (9 if one < 10 else 19) for one in range(20)])
    narrow = {name: one[held_out] if len(one) == 800 else one for name, one in RECORDING.items()}
    whole, part = (score_offline(robot, open_dataset(one, COLUMNS), 10) for one in (RECORDING, narrow))
    for score in (whole, part):
        del score["action_error"]["nearest"]  # it copies from the train episodes, which differ
    assert whole["rank"] == part["rank"] and whole["action_error"] == part["action_error"]


@pytest.mark.parametrize(
    ("changes", "columns", "message"),
    [
        ({}, ["side", "front", "joints", "action-joints"], "#front,side,joints,action-joints"),
        ({}, ["front", "side", "joints"], "#front,side,joints,action-joints"),
        ({"joints": RECORDING["joints"] * 57}, COLUMNS, "units"),
        ({"side": RECORDING["side"][:, :16]}, COLUMNS, "aspect"),
    ],
)
def test_the_offline_score_refuses_other_sensors(robot, changes, columns, message):
    with pytest.raises(InputError, match=message):
        score_offline(robot, open_dataset(RECORDING | changes, columns), 10)


def test_the_offline_score_refuses_another_camera_or_task(agent):
    model = CompactWorldModel(CompactConfig(2, 16))
    front = TempoAgent.fit(model, open_dataset(RECORDING, ["front"]), steps=0, **QUICK)
    with pytest.raises(InputError, match="#front"):
        score_offline(front, open_dataset(RECORDING, ["side"]), 10)
    data = open_dataset(RECORDING | {"front": RECORDING["front"][:, :24, :24]}, ["front"])
    with pytest.raises(InputError, match="not the view"):
        score_offline(agent, data, 10)
    data.record["task"] = "PushT"
    with pytest.raises(InputError, match="PushT"):
        score_offline(agent, data, 10)


@pytest.mark.slow
def test_one_command_takes_recordings_to_an_agent(in_tmp, capsys):
    np.savez("robot.npz", **RECORDING)
    columns = ["--cameras", "front", "side", "--proprio", "joints", "--targets-of", "joints"]
    assert main(["make", "--dataset", "robot.npz", *columns, "--minutes", "0.2"]) == 0
    assert "always the mean action" in capsys.readouterr().out
    agent = TempoAgent.from_pretrained("runs/robot-agent")
    assert np.abs(agent.act(seen_at([2.5, 2.5]), seen_at([2.6, 2.4])) - 2.5).max() < 0.1
    assert agent.explain(seen_at([2.5, 2.5]), seen_at([2.6, 2.4])).frames.dtype == np.uint8
    score = ["score", "--model", "runs/robot-agent", "--dataset"]
    assert (
        main([*score, "robot.npz#front"]) == 2
        and "#front,side,joints,action-joints" in capsys.readouterr().err
    )
    assert main([*score, f"robot.npz#{','.join(COLUMNS)}"]) == 0
    made, again = (
        json.loads((in_tmp / f"runs/{one}/score.json").read_text()) for one in ("robot-agent/result", "score")
    )
    assert made["rank"] == again["rank"]


def test_diffusion_policys_pusht_is_read_in_our_units():
    with resolve("pusht").task.make_simulator(image_size=96) as simulator:
        episode = record_episode(simulator, 0)
    targets = episode.states[:, :2] + 100 * np.vstack([episode.actions, [0, 0]])
    theirs = {
        "img": episode.frames,
        "state": episode.states[:, :5],
        "action": targets,
        "episode_ends": [len(targets)],
    }
    data = open_for({name: np.asarray(one) for name, one in theirs.items()}, None)
    assert data.record["task"] == "PushT"
    assert np.allclose(data.actions([0]), episode.actions, atol=1e-5)
    assert np.allclose(data.column("state", [0])[0], episode.states, atol=1e-2)


def test_every_action_is_in_the_robots_units(robot):
    obs, goal = seen_at([2.3, 2.6]), seen_at([2.5, 2.5])
    agent, plan = robot.with_settings(), robot.plan(obs, goal)
    assert np.array_equal(plan, robot.explain(obs, goal).actions)
    for target in plan[:5]:  # this robot is at each target by the next step
        assert np.allclose(agent.act(obs, goal), target, atol=1e-4)
        obs = seen_at(target)
    agent.begin(obs, goal, np.full((1, 5, 2), 2.45))
    assert np.allclose(agent.act(obs, goal), 2.45)


def test_a_state_in_other_units_is_refused(robot):
    with pytest.raises(InputError, match=r"joints\[0\] is 143.*units"):
        robot.act(seen_at([2.5, 2.5]) | {"joints": np.degrees([2.5, 2.5])}, seen_at([2.4, 2.4]))


@pytest.mark.parametrize("camera", ["front", "side"])
def test_the_scenery_of_each_camera_is_checked(robot, camera):
    obs, goal = seen_at([2.3, 2.6]), seen_at([2.5, 2.5])
    with warnings.catch_warnings(action="error"):
        robot.plan(obs, goal), robot.plan(obs, goal["front"])
    with pytest.warns(UserWarning, match="does not look like"):
        robot.plan(obs, goal | {camera: 255 - goal[camera]})


def test_a_fit_on_other_data_keeps_the_models_scale_of_proprioception(robot):
    fewer = {name: one[: len(one) // 2] for name, one in RECORDING.items()}
    assert (
        open_dataset(fewer, COLUMNS).record["sensors"] != open_dataset(RECORDING, COLUMNS).record["sensors"]
    )
    again = TempoAgent.fit(robot.world_model, open_dataset(fewer, COLUMNS), steps=0)
    assert torch.equal(again.encode(seen_at([2.3, 2.6])), robot.encode(seen_at([2.3, 2.6])))
