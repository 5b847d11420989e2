"""Other people's data, for windows, training and fitting."""

import json
import warnings
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from tempo_agents import InputError, TempoAgent, evaluate
from tempo_agents.cli import main
from tempo_agents.experiments.overlap import overlaps
from tempo_agents.world_models import CompactWorldModel
from tempo_datasets import open_dataset
from tempo_envs.layouts import LAYOUTS
from tempo_envs.registry import resolve
from tempo_envs.task_data import open_for

import recordings
from helpers import QUICK_FLAGS, interrupt_call, replay_expert, window_of
from recordings import flat, lengths_of, write_published

pytestmark = pytest.mark.filterwarnings("ignore:`.*` is set to None|.*env_spec is None|.*is not provided")
VIEW = {"image_size": 32, "render_quality": "light"}


@pytest.fixture(scope="module")
def room():
    """No pair is over 75 steps apart, and some episodes are shorter than any offset."""
    return [*recordings.record("tworoom", 2, 3), *recordings.record("tworoom", 10, 40)]


def played(task, count, steps):
    """States and actions, with no frame drawn."""
    with resolve(task).task.make_simulator() as simulator:
        simulator.episode_steps = steps
        for seed in range(count):
            taken = simulator.play_expert(seed)
            states, actions = [simulator.state()], []
            for action in taken:
                states.append(simulator.state())
                actions.append(action)
            yield np.stack(states), np.stack(actions)


@pytest.mark.parametrize("task", ["tworoom", "pusht", "reacher", "cube"])
def test_a_published_windows_frames_are_the_stored_ones_and_its_actions_reach_its_goal(task, tmp_path):
    (episode,) = recordings.record(task, 1, 12 if task == "cube" else 40)
    path = write_published(tmp_path / "data.h5", task, [episode] * 10)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Renderer mismatch")
        env = gym.make(resolve(task).env_id, dataset=path, goal_offset=10, frame_stride=10, **VIEW)
    for window in range(3):
        frame, info = env.reset(seed=window)
        row = len(window_of(env).start.actions)
        assert window_of(env).start.seed == 9
        assert (
            np.abs(np.stack([frame, info["goal"]]) - episode.frames[[row, row + 10]].astype(int)).mean()
            < 0.05
        )
        assert replay_expert(env)


@pytest.mark.parametrize("task", LAYOUTS)
def test_the_layouts_are_the_simulators(task):
    with resolve(task).task.make_simulator() as simulator:
        simulator.begin(0)
        assert LAYOUTS[task][:2] == (simulator.action_space.shape[0], len(simulator.state()))
        assert simulator.allows(simulator.state())


def test_train_fit_and_evaluate_on_a_published_file(room, in_tmp, capsys):
    data = ["--dataset", str(write_published(in_tmp / "published.h5", "tworoom", room))]
    assert main(["train", *data, "--steps", "3", "--batch-size", "8"]) == 0
    assert main(["fit", *data, "--offline-steps", "3", "--online-rounds", "0"]) == 0
    flags = [
        "--model",
        "runs/lewm-tworoom",
        "--windows",
        "2",
        "--image-size",
        "32",
        "--gif-windows",
        "1",
        *QUICK_FLAGS,
    ]
    for split, verdict, words in (
        ("eval", "no", "TEMPO did not learn from"),
        ("train", "yes", "TEMPO learned from these"),
    ):
        assert main(["evaluate", *data, *flags, "--split", split, "--out", split]) == 0
        (condition,) = json.loads((in_tmp / split / "results.json").read_text())["conditions"]
        assert condition["data"]["trained_on"]["TEMPO"] == verdict and words in capsys.readouterr().out
        assert all((one["episode_seed"] == 9) == (split == "eval") for one in condition["windows"])
    assert TempoAgent.from_pretrained("runs/lewm-tworoom").parts.actions.high == [1, 1]


def test_published_weights_are_not_said_to_be_new_to_others_data():
    condition = SimpleNamespace(settings={"dataset_sha256": "a", "split": "eval"}, data={"format": "HDF5"})
    arms = {
        "theirs": {"provenance": {"train": {"published": "x"}, "fit": {"data": {"sha256": "a"}}}},
        "own": {},
    }
    assert overlaps(arms, condition) == {"theirs": "likely", "own": "unknown"}


def test_a_renderer_mismatch_is_warned_of_and_recorded(room, agent):
    arrays = {**flat(room, "tworoom"), "ep_len": lengths_of(room)}
    arrays["pixels"] = arrays["pixels"].clip(0, 250)
    with pytest.warns(UserWarning, match=r"Renderer mismatch.* by 4\.\d of 255"):
        results = evaluate({"mine": agent}, "tworoom", windows=2, dataset=arrays, image_size=32)
    assert "Renderer mismatch" in str(results) and "mine learned from other data" in str(results)


@pytest.mark.parametrize(
    ("task", "dropped", "keywords", "message"),
    [
        ("PushT", (), {}, "Is it of TwoRoom, not of PushT"),
        (
            "TwoRoom",
            ("proprio", "pos_agent"),
            {},
            r"needs the column pos_agent or proprio or state.*pos_target \(2\)",
        ),
        ("Wall", (), {}, "no state and seed columns"),
        ("AntUMaze", ("proprio", "pos_agent"), {}, "of another task: its actions have 2 axes"),
        ("TwoRoom", (), {"goal_offset": 50}, "Choose at most 40"),
    ],
)
def test_data_that_gives_no_windows_says_why(room, task, dropped, keywords, message):
    arrays = {name: rows for name, rows in flat(room, "tworoom").items() if name not in dropped}
    with pytest.raises(InputError, match=message):
        gym.make(f"tempo/{task}-v0", dataset={**arrays, "ep_len": lengths_of(room)}, **keywords)


def test_frames_are_encoded_once_under_a_key_of_the_contents(room, agent, tmp_path, monkeypatch):
    def fitted(name, episodes, model=agent.world_model):
        path, calls[:] = write_published(tmp_path / name, "tworoom", episodes), []
        return TempoAgent.fit(model, path, steps=2, device="cpu").metric.layers[0].weight, len(calls)

    calls = interrupt_call(monkeypatch, CompactWorldModel, "encode", 4)
    with pytest.raises(KeyboardInterrupt):
        fitted("a.h5", room)
    calls = interrupt_call(monkeypatch, CompactWorldModel, "encode", 0)
    (resumed, after_kill), (cached, renamed) = fitted("a.h5", room), fitted("b.h5", room)
    assert (after_kill, renamed) == (7, 0) and torch.equal(resumed, cached)
    assert fitted("a.h5", room[::-1])[1] == 10
    assert fitted("b.h5", room, TempoAgent.from_pretrained("pldm/tworoom").world_model)[1] == 10


def test_a_robots_own_frames_of_any_shape_train_and_fit_with_no_task(room, in_tmp, capsys):
    columns = flat(room)
    np.savez(
        "robot.npz", camera=columns["pixels"].repeat(2, 2), action=columns["action"], ep_len=lengths_of(room)
    )
    assert main(["train", "--dataset", "robot.npz", "--steps", "3", "--batch-size", "8"]) == 0
    assert (
        main(["fit", "--model", "runs/lewm-robot-model", "--dataset", "robot.npz", "--offline-steps", "3"])
        == 0
    )
    wide = room[5].frames.repeat(2, 2)
    assert TempoAgent.from_pretrained("runs/lewm-robot").plan(wide[0], wide[-1]).shape == (25, 2)


def test_ogbenchs_states_are_drawn_once_and_another_maze_is_refused(tmp_path, monkeypatch):
    states, actions = zip(*played("pointmazelarge", 10, 10), strict=True)
    rows, ends = np.concatenate(states), np.tile(np.arange(11) == 10, 10)
    padded = np.concatenate([np.append(one, one[-1:], 0) for one in actions])
    np.savez(
        path := tmp_path / "maze.npz",
        observations=rows[:, :2],
        actions=padded,
        terminals=ends,
        qpos=rows[:, :2],
        qvel=rows[:, 2:],
    )
    assert open_for(path, None).record["task"] == "PointMazeLarge"
    for other in ("pointmazemedium", "reacher"):
        with pytest.raises(InputError, match="of another task than"):
            open_for(path, other)
    (drawn,) = open_for(path, "pointmazelarge", 32).read([9])
    env = gym.make("tempo/PointMazeLarge-v0", dataset=path, goal_offset=10, frame_stride=10, **VIEW)
    frame, info = env.reset(seed=0)
    assert np.array_equal([frame, info["goal"]], drawn.frames[::2]) and replay_expert(env)
    assert np.array_equal(drawn.actions, actions[9])
    monkeypatch.setattr(type(env.unwrapped), "draw", None)
    assert np.array_equal(next(open_for(path, "pointmazelarge", 32).read([9])).frames, drawn.frames)


def test_d4rls_ant_is_replayed_in_chunks_that_keep_their_episodes_split(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    ((states, actions),) = played("antumaze", 1, 320)
    foreign = states + np.random.default_rng(0).normal(0, 0.01, states.shape)  # as from another simulator
    foreign[100, 3:7] = [0, 1, 0, 0]  # on its back
    stuck = np.tile(foreign[0], (321, 1))
    space = spaces.Dict(
        achieved_goal=spaces.Box(-99, 99, (2,), float), observation=spaces.Box(-99, 99, (27,), float)
    )
    episodes = [
        ({"achieved_goal": one[:, :2], "observation": one[:, 2:]}, actions) for one in [stuck] + [foreign] * 9
    ]
    name = recordings.write_minari("D4RL/antmaze/umaze-diverse-v1", space, spaces.Box(-1, 1, (8,)), episodes)
    dataset = open_for(name, None)
    assert dataset.lengths.tolist() == [21] * 18 and dataset.indices("eval").tolist() == [16, 17]
    first, second = dataset.column("state", [16, 17])
    assert np.array_equal([first[0], second[0]], foreign[[0, 200]]) and not np.allclose(first[1], foreign[5])
    env = gym.make("tempo/AntUMaze-v0", dataset=open_dataset(name), frame_stride=50, **VIEW)
    env.reset(seed=0)
    assert replay_expert(env)
    chunks = evaluate({}, "antumaze", dataset=name, windows=6, budget=1, **VIEW)
    assert len({one["episode_seed"] for one in chunks.conditions[0]["windows"]}) == 2
    assert chunks.rows()[0]["episodes"] == 1


def test_a_task_is_recognised_by_its_frames_and_not_by_its_columns_alone(room):
    arrays = {**flat(room, "tworoom"), "ep_len": lengths_of(room)}
    assert open_for(arrays, None).record["task"] == "TwoRoom"
    with pytest.raises(InputError, match="holds episodes of TwoRoom, not of Wall"):
        open_for(arrays, "wall")
    robot = {**arrays, "pixels": arrays["pixels"] // 2}
    assert "task" not in open_for(robot, None).record and open_for(robot, "pusht").record["task"] == "PushT"


def test_a_fit_to_a_list_has_seen_its_evaluation_episodes_and_other_actions_are_refused(room, agent):
    fitted = TempoAgent.fit(agent.world_model, room, steps=1, device="cpu", samples=4, iterations=1, elites=2)
    results = evaluate({"mine": fitted}, "tworoom", windows=1, dataset=room, image_size=32)
    assert results.conditions[0]["data"]["trained_on"] == {"mine": "yes"}
    with pytest.raises(InputError, match="actions of 2 axes, and the episodes have 4"):
        TempoAgent.fit(
            agent.world_model, {"pixels": [room[5].frames], "action": [room[5].actions.repeat(2, 1)]}
        )
