import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tempo_datasets import InputError
from tempo_envs.collection import Collection, collect
from tempo_envs.simulator import Snapshot
from tempo_envs.tasks.wall import SEEN_LAYOUTS, UNSEEN_LAYOUTS, Wall, WallRandom

from helpers import window_of


def placed(x, y):
    room = Wall()
    room.reset(options={"start": Snapshot(0, np.zeros((0, 2)), np.array([x, y, 32, 30]))})
    return room


@pytest.mark.parametrize(
    ("start", "action", "end"),
    [
        ((20, 20), (1, -0.5), (21, 19.5)),
        ((28, 10), (1.5, 0), (28.95, 10)),
        ((28, 30), (1.5, 0), (29.5, 30)),
        ((32, 33), (0, 1.5), (32, 33.95)),
        ((59, 5), (0, -1.8), (59, 4.05)),
        ((28.6, 10), (0.8, 0.6), (28.96, 10.27)),  # it stops, and does not slide
    ],
)
def test_the_point_stops_just_short_of_what_it_hits(start, action, end):
    room = placed(*start)
    room.step(action)
    assert room.state()[:2] == pytest.approx(end)


@given(st.integers(0, 2**31), st.lists(st.tuples(*[st.floats(-1.75, 1.75, width=32)] * 2), max_size=8))
def test_the_point_never_enters_a_wall(seed, actions):
    room = WallRandom()
    room.begin(seed)
    for action in np.repeat(actions, 15, axis=0):
        room.advance(action)
        x, y, wall, door = room.state()
        assert 4 <= min(x, y) <= max(x, y) <= 60 and (abs(x - wall) >= 3 or abs(y - door) <= 4)


def test_the_frame_shows_the_state():
    frame, scale = placed(15, 45).draw(), 224 / 65

    def at(x, y):
        return frame[int((y + 0.5) * scale), int((x + 0.5) * scale)].tolist()

    assert at(15, 45) == pytest.approx([255, 0, 0], abs=15)
    assert (at(32, 10), at(32, 30), at(45, 15)) == ([0] * 3, [255] * 3, [255] * 3)


def test_the_data_is_a_random_walk():
    walks = np.array([list(Wall().play_expert(seed)) for seed in range(40)])
    lengths, turns = np.linalg.norm(walks, axis=-1), np.diff(np.arctan2(walks[..., 1], walks[..., 0]))
    assert walks.shape == (40, 50, 2) and 0.2 <= lengths.min() < lengths.max() <= 1.8
    assert lengths.mean() == pytest.approx(1, abs=0.03)
    assert np.cos(turns).mean() == pytest.approx(0.893, abs=0.015)  # I1(5) / I0(5)


def test_doubled_actions_move_twice_as_far():
    moves = []
    for shift in (None, "doubled_actions"):
        env = gym.make("tempo/Wall-crosswall-v0", shift=shift)
        env.reset(seed=3)
        before = env.unwrapped.state()
        env.step([0.01, -0.02])
        moves.append((env.unwrapped.state() - before)[:2])
    assert np.allclose(moves, [[0.01, -0.02], [0.02, -0.04]])


def test_unseen_layouts_are_in_no_data_set(tmp_path):
    assert (len(SEEN_LAYOUTS), len(UNSEEN_LAYOUTS)) == (1044, 81)
    file = collect("wallrandom", tmp_path / "data.h5", Collection(100, frame_stride=50), workers=1)
    scenes = {(episode.scene, *episode.states[0, 2:]) for episode in file.read(range(100))}
    assert len(scenes) == len({scene[0] for scene in scenes}) == len({scene[1:] for scene in scenes}) > 90
    assert {scene[1:] for scene in scenes} <= set(SEEN_LAYOUTS)
    for variant in ("unseen", "crosswall"):
        env = gym.make(f"tempo/WallRandom-{variant}-v0", image_size=32)
        for window in range(20):
            env.reset(seed=window)
            assert all(28 <= value <= 36 for value in env.unwrapped.state()[2:])
        with pytest.raises(InputError, match="Leave out the data set"):
            gym.make(env.spec.id, dataset=file.path)


@pytest.mark.parametrize("task", ["Wall", "WallRandom"])
def test_crosswall_goals_lie_across_the_wall(task):
    env, directions = gym.make(f"tempo/{task}-crosswall-v0", image_size=32), set()
    for window in range(30):
        env.reset(seed=window)
        ends = np.stack([window_of(env).start.state, window_of(env).goal.state])
        sides = ends[:, 0] - ends[:, 2]
        assert sides.prod() < 0 and np.abs(sides).min() >= 6.4
        assert 7.4 <= ends[:, :2].min() <= ends[:, :2].max() <= 56.6
        directions.add(sides[0] > 0)
    assert len(directions) == 2
