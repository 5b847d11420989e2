"""The RoboCasa tasks without RoboCasa: the grid, the experts, success, stored scenes and the install."""

import json
import pickle
import tomllib
from importlib.util import find_spec
from itertools import islice, pairwise

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from tempo_agents.cli import main
from tempo_agents.experiments import evaluation
from tempo_datasets import InputError, open_dataset
from tempo_envs.collection import Collection, collect, record_episode
from tempo_envs.registry import resolve
from tempo_envs.simulator import Snapshot
from tempo_envs.tasks.angles import angle_between
from tempo_envs.tasks.kitchen import install
from tempo_envs.tasks.kitchen.floor import CELL, TURNING_ROOM, FloorGrid
from tempo_envs.tasks.kitchen.robot import GRIP, HAND, Sight
from tempo_envs.tasks.kitchen.scenery import Scenery
from tempo_envs.tasks.kitchen.simulators import KitchenSimulator

from helpers import QUICK_FLAGS, ROOT, python, replay_expert, window_of
from toy_kitchen import COUNTER, SINK, ToyKitchen, box, stand_in_for_robocasa

NAV, PICK_PLACE = "tempo/RoboCasaNav-v0", "tempo/RoboCasaPickPlace-v0"
both_tasks = pytest.mark.parametrize("env_id", [NAV, PICK_PLACE])
without_robocasa = pytest.mark.skipif(find_spec("robocasa") is not None, reason="RoboCasa is installed")
ROOM, ISLAND = box(0, 0, 6, 5), box(2, 1.5, 4, 3.5)
GRID = FloorGrid([ROOM], [ISLAND])
places = st.tuples(st.floats(0, 6), st.floats(0, 5)).map(np.array)


@pytest.fixture
def toy(monkeypatch):
    stand_in_for_robocasa(monkeypatch)


def simulator(env_id, **view):
    return resolve(env_id).task.make_simulator(**view)


def length(way):
    return np.linalg.norm(np.diff(way, axis=0), axis=1).sum()


@given(places, places)
def test_a_way_is_unbroken_clear_of_fixtures_and_as_long_both_ways(start, end):
    way = GRID.way(start, end)
    assert all(np.abs(after - before).max() < 1.01 * CELL for before, after in pairwise(way))
    outside_the_island = np.maximum(np.abs(way - [3, 2.5]) - 1, 0)
    assert np.linalg.norm(outside_the_island, axis=1).min() > TURNING_ROOM - 1e-6
    assert np.all(np.abs(way - [3, 2.5]) <= np.array([3, 2.5]) - TURNING_ROOM + 1e-6)
    assert length(way) == pytest.approx(length(GRID.way(end, start)))


def test_a_way_goes_round_the_nearer_side():
    way = GRID.way(np.array([1.0, 2.0]), np.array([5.0, 2.0]))
    assert np.allclose(way[[0, -1]], [[1, 2], [5, 2]]) and way[:, 1].max() < 2.01
    assert 5.0 < length(way) < 5.3  # a taut string is 5.0 m


@pytest.mark.parametrize(("gap", "passable"), [(0.9, False), (1.2, True)])
def test_a_gap_must_leave_room_to_turn(gap, passable):
    grid = FloorGrid([ROOM], [box(2.5, gap, 3.5, 5)])
    assert (grid.way(np.array([1.0, 3.0]), np.array([5.0, 3.0])) is not None) == passable


def test_a_slanted_footprint_blocks_no_more_than_it_covers():
    grid = FloorGrid([ROOM], [np.array([[3, 1, 0], [4, 2, 0], [3, 3, 1], [2, 2, 1]])])
    assert grid.clearance(np.array([[3, 2], [2, 1], [7, 1]])) == pytest.approx([0, np.sqrt(0.5), 0])


def test_a_floor_with_no_room_has_no_way():
    assert FloorGrid([box(0, 0, 0.8, 3)], []).way(np.zeros(2), np.ones(2)) is None


@pytest.mark.parametrize("seed", range(3))
def test_the_navigator_goes_round_the_island_to_its_target_and_then_on(toy, seed):
    nav = simulator(NAV)
    nav.episode_steps = 600
    sights = [Sight.of(nav.state()) for _ in nav.play_expert(seed)]
    target = nav.kitchen.stops()[0]
    assert any(
        np.linalg.norm(one.pivot - target.place) < 0.1
        and abs(angle_between(one.heading, target.heading)) < 0.1
        for one in sights
    )
    assert nav.kitchen.floor_grid().clearance(np.array([one.pivot for one in sights])).min() > 0.3
    assert nav.expert.errands_done >= 2


def test_the_porter_drives_into_reach_and_alternates_between_sink_and_counter(toy):
    pick_place = simulator(PICK_PLACE)
    pick_place.episode_steps = 600
    sights = [Sight.of(pick_place.state()) for _ in pick_place.play_expert(0)]
    released = [now for before, now in pairwise(sights) if now.finger_gap > before.finger_gap]
    assert len(released) >= 3
    for sight, spot in zip(released, [SINK, COUNTER] * 3, strict=False):
        assert np.linalg.norm(sight.item - spot) < 0.05 and abs(sight.pivot[0] - spot[0]) < 0.1
    assert max(abs(one.hand[0] - one.pivot[0]) for one in sights) < 0.1  # the base does the travelling


@pytest.mark.parametrize(("failures", "delivered"), [(3, True), (4, False)])
def test_the_porter_retries_three_times_and_then_moves_its_arm_at_random(
    toy, monkeypatch, failures, delivered
):
    monkeypatch.setattr(ToyKitchen, "failing_grasps", failures)
    pick_place = simulator(PICK_PLACE)
    pick_place.episode_steps = 500
    actions = np.array(list(pick_place.play_expert(0)))
    assert (pick_place.expert.errands_done > 0, pick_place.expert.gave_up) == (delivered, not delivered)
    if not delivered:
        assert actions[-100:, HAND].std(0).min() > 0.4 and np.abs(actions[-100:, GRIP + 1 :]).max() < 0.25


def state(base=(0, 0), heading=0.0, item=(0, 0, 0)):
    return np.hstack([*Sight(base, (9, 9), heading, (0, 0, 0), item, 0)])


@pytest.mark.parametrize(
    ("env_id", "here", "reached"),
    [
        (PICK_PLACE, state(item=(0.028, 0.028, 0.028), base=(3, 3), heading=2), True),
        (PICK_PLACE, state(item=(0.03, 0.03, 0.03)), False),
        (NAV, state(base=(0.14, -0.14), heading=-0.31, item=(1, 1, 1)), True),
        (NAV, state(heading=2 * np.pi - 0.31), True),
        (NAV, state(base=(0.15, 0.14)), False),
        (NAV, state(heading=0.32), False),
    ],
)
def test_the_success_rules(toy, env_id, here, reached):
    assert simulator(env_id).reached(here, state()) == simulator(env_id).reached(state(), here) == reached


@pytest.mark.parametrize("shift", ["", "-blur", "-colour_jitter"])
@pytest.mark.parametrize(("task", "axes"), [("RoboCasaPickPlace", 6), ("RoboCasaNav", 3)])
def test_the_ids_keep_the_envs_contract(toy, task, axes, shift):
    env = gym.make(f"tempo/{task}{shift}-v0", image_size=32)
    check_env(env)
    assert env.action_space.shape == (axes,)
    env.reset(seed=1)
    twin, action = pickle.loads(pickle.dumps(env)), np.full(axes, 0.5, np.float32)
    assert data_equivalence(env.step(action), twin.step(action), exact=True)


@both_tasks
def test_no_window_is_solved_at_its_start_and_the_expert_solves_each(toy, env_id):
    env = gym.make(env_id, image_size=32, frame_stride=50)
    for window in range(10):
        assert not env.reset(seed=window)[1]["solved_at_start"] and replay_expert(env)


def test_a_window_is_rebuilt_from_the_scene_in_the_file(toy, tmp_path, monkeypatch):
    data = collect(NAV, tmp_path / "nav.h5", Collection(10, image_size=16), workers=1)
    assert len({data.scenery(index) for index in range(10)}) == 10
    (held_out,) = open_dataset(tmp_path / "nav.h5").read(data.indices("eval"))
    sources = []
    monkeypatch.setattr(
        KitchenSimulator, "build", lambda self, source: sources.append(source) or ToyKitchen(source)
    )
    env = gym.make(NAV, dataset=tmp_path / "nav.h5", image_size=16)
    frame, info = env.reset(seed=0)
    row = len(window_of(env).start.actions) // 5
    assert np.array_equal([frame, info["goal"]], held_out.frames[[row, row + 5]]) and replay_expert(env)
    assert Scenery.parse(held_out.scenery) in sources and all(isinstance(one, Scenery) for one in sources)


def test_a_list_of_episodes_keeps_its_scenes(toy):
    episodes = [record_episode(simulator(NAV, image_size=16, frame_stride=25), seed) for seed in range(10)]
    assert [one.scenery for one in open_dataset(episodes).read(range(10))] == [
        one.scenery for one in episodes
    ]
    env = gym.make(NAV, dataset=episodes, image_size=16)
    env.reset(seed=0)
    assert replay_expert(env)


def test_envs_that_run_one_window_build_its_kitchen_once(toy, monkeypatch):
    built = []
    monkeypatch.setattr(
        KitchenSimulator, "build", lambda self, source: built.append(source) or ToyKitchen(source)
    )
    first, second, farther = (gym.make(PICK_PLACE, goal_offset=offset) for offset in (25, 25, 50))
    frame, count = first.reset(seed=77)[0], len(built)
    assert np.array_equal(second.reset(seed=77)[0], frame) and len(built) == count > 0
    farther.reset(seed=77)
    assert len(window_of(farther).actions) == 50


def test_table_9_cuts_its_windows_from_the_data_that_it_collects(toy, in_tmp, capsys):
    assert main(["reproduce", "table9", "--dry-run"]) == 0
    evaluations = [line for line in capsys.readouterr().out.splitlines() if line.startswith("tempo evaluate")]
    assert len(evaluations) == 36 and all("--dataset runs/cells/collect-" in line for line in evaluations)


def test_a_start_with_no_stored_scene_is_refused(toy):
    with pytest.raises(InputError, match="stored scene"):
        simulator(NAV).restore(Snapshot(0, np.zeros((0, 3)), state()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "version"),
        ({"poses": {"island": [1]}}, "damaged"),
        ({"objects": 3}, "damaged"),
        ({"more": 1}, "damaged"),
        ({"objects": {"obj": "objaverse/../../model.xml"}}, "outside"),
        ({"objects": {"obj": "/model.xml"}}, "outside"),
    ],
)
def test_a_bad_stored_scene_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        Scenery.parse(json.dumps(json.loads(ToyKitchen(0).scenery) | change))


def test_the_commands_go_through_with_few_kitchens_at_once(toy, in_tmp, monkeypatch):
    batches, roll_out = [], evaluation.roll_out

    def counted(agent, envs, windows, *more, **keywords):
        batches.append(len(windows))
        return roll_out(agent, envs, windows, *more, **keywords)

    monkeypatch.setattr(evaluation, "roll_out", counted)
    for command in [
        "collect --episodes 10 --image-size 64 --workers 1 --out nav.h5",
        "train --dataset nav.h5 --steps 3 --batch-size 8 --out model",
        "fit --model model --dataset nav.h5 --offline-steps 3 --online-rounds 0 --out agent",
        f"evaluate --model agent --dataset nav.h5 --windows 6 --workers 1 --out run {' '.join(QUICK_FLAGS)}",
    ]:
        assert main([*command.split(), "--task", "robocasanav"]) == 0
    assert batches == [4] * 4 + [2] * 4
    assert "since the paper does not specify its own" in (in_tmp / "run/results.json").read_text()


@without_robocasa
@both_tasks
def test_without_robocasa_the_error_has_the_install_of_the_docs(env_id):
    with pytest.raises(InputError, match="virtual environment of its own") as error:
        gym.make(env_id)
    commands = [line.strip() for line in islice(str(error.value).splitlines(), 1, None)]
    assert len(commands) == 4 and "\n".join(commands) in (ROOT / "docs/robocasa.md").read_text()


@without_robocasa
def test_without_robocasa_its_table_says_so(in_tmp, capsys):
    assert main(["reproduce", "table9"]) == 2
    assert "`tempo collect --task robocasapickplace` says why" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("robocasa", "argument", "fix"),
    [
        ("assert False, 'numpy version must be 2.2.5'", "load_model_on_init", install.EXTRA),
        ("", "load_model_on_init", install.ROBOCASA),
        ("class models: assets_root = __path__[0]", "hard_reset", install.ROBOSUITE),
        ("class models: assets_root = __path__[0]", "load_model_on_init", install.ASSETS),
    ],
)
def test_a_broken_install_names_its_fix(tmp_path, robocasa, argument, fix):
    pytest.importorskip("ogbench")
    for name, source in {
        "robocasa/__init__.py": robocasa,
        "robosuite/__init__.py": "",
        "robosuite/environments/base.py": f"class MujocoEnv:\n def __init__(self, {argument}): ...",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    program = f"import sys, gymnasium; sys.path.insert(0, sys.argv[1]); gymnasium.make('tempo_envs:{NAV}')"
    last_line = python(program, tmp_path).stderr.splitlines()[-1]
    assert "InputError" in last_line and last_line.endswith(fix)


def test_our_bounds_admit_robocasas_pins():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pins = dict(one.split("==") for one in extras["robocasa"] if "==" in one)
    assert (pins["numpy"], pins["mujoco"]) == ("2.2.5", "3.3.1")
    for ours in map(Requirement, [*project["dependencies"], *extras["mujoco"]]):
        assert ours.name not in pins or pins[ours.name] in ours.specifier
