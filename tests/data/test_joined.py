import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tempo_datasets import Episode, InputError, open_dataset
from tempo_datasets.joined import Joined, joined, marks_of

from helpers import ROBOT_COLUMNS
from outside_lab.own import robot_recording


def numbered(names, stride=1, steps=12, side=4, axes=1):
    """A frame's red is its episode's name and its green its step. An action is 100 x name + step."""
    episodes = []
    for name in names:
        frames = np.zeros((steps // stride + 1, side, side, 3), np.uint8)
        frames[..., 0], frames[..., 1] = name, stride * np.arange(len(frames))[:, None, None]
        actions = 100.5 * name + np.arange(steps // stride * stride)
        episodes.append(Episode(frames, actions[:, None].repeat(axes, 1), stride))
    return open_dataset(episodes)


def names_in(data, split):
    return {int(one.frames[0, 0, 0, 0]) for one in data.read(data.indices(split))}


@given(
    st.lists(st.sampled_from([1, 2, 3, 6]), min_size=2, max_size=3), st.integers(12, 20), st.integers(1, 2)
)
def test_every_frame_keeps_its_own_actions_at_any_strides_and_sizes(strides, steps, every):
    parts = [numbered([place], stride, steps, 4 * (place + 1)) for place, stride in enumerate(strides)]
    data, seen = Joined(parts), set()
    for episode in data.read(range(len(data)), every):
        name, at = int(episode.frames[0, 0, 0, 0]), episode.frames[:, 0, 0, 1].astype(int)
        assert episode.frames.shape[1:] == (4, 4, 3) and (np.diff(at) == episode.frame_stride).all()
        assert episode.actions[:, 0].tolist() == [100.5 * name + step for step in range(at[0], at[-1])]
        seen |= {(name, step) for step in at}
    assert every > 1 or len(seen) == sum(one.lengths.sum() for one in parts)


def test_each_data_set_keeps_its_own_split():
    data = joined([numbered(range(13)), numbered(range(20, 41), 3)])
    assert names_in(data, "eval") == {9, 29, 39} and not names_in(data, "train") & {9, 29, 39}
    assert len(data.indices("eval")) == 3


@given(st.permutations(range(30)))
def test_held_out_episodes_stay_held_out_in_any_order(order):
    before = numbered(range(20))
    data = joined([numbered(order)], marks_of(before, before.indices("eval")))
    assert not names_in(data, "train") & {9, 19}
    assert names_in(data, "eval") & set(range(20)) >= {9, 19}


def test_a_data_set_that_has_only_grown_stays_as_it_is():
    before, grown = numbered(range(20)), numbered(range(30))
    assert joined([grown], marks_of(before, before.indices("eval"))) is grown


def test_proprioception_is_put_on_one_scale():
    rows = robot_recording(10, 10)
    first, second = (open_dataset(one, ROBOT_COLUMNS) for one in (rows, robot_recording(20, 10)))
    data = Joined([first, second])
    assert first.record["sensors"] != second.record["sensors"]
    assert np.array_equal(*(one.frames for one in data.read([0, 10])))
    assert data.record["sensors"] == second.record["sensors"]  # whose range holds the other's


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: numbered([1], axes=2), "action axes: 2, and .* has 1"),
        (lambda: numbered([0]), "given twice"),
        (lambda: open_dataset([Episode(np.zeros((2, 4, 8, 3), np.uint8), [[0.5]])]), r"frames of: \(4, 8\)"),
    ],
)
def test_other_sensors_or_actions_are_refused_by_name(other, message):
    with pytest.raises(InputError, match=message):
        Joined([numbered([0]), other()])


def test_marks_are_of_whole_episodes_whatever_the_joined_stride():
    close = numbered(range(10), steps=13)
    data = Joined([close, numbered([20], 5, 15)])
    assert marks_of(data, data.indices("eval")) == marks_of(close, [9])
