import tracemalloc
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tempo_datasets import Episode, EpisodeFile, InputError, open_dataset, write_episodes
from tempo_datasets.streaming import ClipStream


def numbered(path, lengths, stride, size=4):
    """Each frame and each action holds its episode's number and its step."""

    def episode(number, rows):
        frames = np.zeros((rows, size, size, 3), np.uint8)
        frames[..., 0], frames[..., 1] = number, stride * np.arange(rows)[:, None, None]
        actions = np.array([(number, step) for step in range((rows - 1) * stride)]).reshape(-1, 2)
        return Episode(frames, actions, stride)

    write_episodes(path, map(episode, range(len(lengths)), lengths))
    return EpisodeFile(path)


@pytest.fixture(scope="module", params=[1, 5])
def file(request, tmp_path_factory):
    lengths = [2, *np.random.default_rng(0).integers(16, 22, size=19)]
    return numbered(tmp_path_factory.mktemp("numbered") / "data.h5", lengths, request.param)


def taken(batches, count):
    return [np.stack(part) for part in zip(*islice(batches, count), strict=True)]


def test_an_epoch_holds_every_train_clip_once_with_its_own_actions(file):
    stream = ClipStream(file, 1, 4, pool_bytes=48 * 60)
    frames, actions = (part[:, 0] for part in taken(stream.batches(), stream.clips))
    episodes, steps = frames[:, :, 0, 0, 0], frames[:, :, 0, 0, 1].astype(int)
    assert (episodes == episodes[:, :1]).all() and (np.diff(steps) == 5).all()
    moves = actions.reshape(-1, 15, 2)
    assert (moves[..., 0] == episodes[:, :1]).all() and (moves[..., 1] == steps[:, :1] + np.arange(15)).all()
    found = list(zip(episodes[:, 0].tolist(), steps[:, 0].tolist(), strict=True))
    last = {index: (file.lengths[index] - 1) * file.frame_stride for index in file.indices("train").tolist()}
    expected = [(one, step) for one, end in last.items() for step in range(0, end - 14, file.frame_stride)]
    assert sorted(found) == expected != found


@given(st.sampled_from([1, 2, 4]), st.integers(0, 40))
def test_processes_and_resumed_runs_see_the_batches_of_one_unbroken_run(file, processes, first):
    stream = ClipStream(file, 12, 4, pool_bytes=48 * 200)
    shares = [taken(stream.batches(first, process, processes), 2) for process in range(processes)]
    for whole, parts in zip(taken(stream.batches(), first + 2), zip(*shares, strict=True), strict=True):
        assert np.array_equal(whole[first:], np.concatenate(parts, 1))


def test_only_the_pool_is_held_in_memory(tmp_path):
    file = numbered(tmp_path / "data.h5", [20] * 100, 5, size=64)
    stream = ClipStream(file, 2, 64, pool_bytes=2**20)
    tracemalloc.start()
    sizes = {frames.shape for frames, _ in islice(stream.batches(), stream.clips // 2)}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sizes == {(2, 4, 64, 64, 3)} and peak < 3 * 2**20 < file.lengths.sum() * 64 * 64 * 3 / 7


def test_what_cannot_be_streamed(file):
    with pytest.raises(InputError, match="tempo collect --image-size 224"):
        ClipStream(file, 8, 224)
    with pytest.raises(InputError, match="at least 150 steps"):
        ClipStream(file, 8, 4, blocks=30)
    with pytest.raises(InputError, match="processes must divide"):
        next(ClipStream(file, 12, 4).batches(0, 0, 3))


def test_a_single_scene_batch_keeps_to_one_scene_and_is_shared_out_among_processes():
    def episode(index):
        frames = np.full((20, 4, 4, 3), index % 3, np.uint8)
        frames[:, 0, 0, 0] = np.arange(20)
        return Episode(frames, np.zeros((19, 2)), scene=index % 3)

    stream = ClipStream(open_dataset([episode(index) for index in range(9)]), 8, 4, single_scene=True)
    whole = [frames for frames, _ in islice(stream.batches(), 12)]
    assert {tuple(np.unique(frames[:, :, 1])) for frames in whole} == {(0,), (1,), (2,)}
    halves = [next(stream.batches(5, process, 2))[0] for process in (0, 1)]
    assert np.array_equal(np.concatenate(halves), whole[5])
