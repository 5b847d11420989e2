import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from tempo_datasets import Episode, EpisodeFile, InputError, write_episodes
from tempo_datasets.files import FolderKind, atomic, resumable
from tempo_datasets.splits import draw_episode_seed, split_indices
from tempo_datasets.windows import draw_starts


def noise_episode(rows, stride=1, seed=0, side=4):
    rng = np.random.default_rng(seed)
    frames = rng.integers(256, size=(rows, side, side, 3), dtype=np.uint8)
    return Episode(
        frames, rng.normal(size=((rows - 1) * stride, 3)), stride, rng.normal(size=(rows, 2)), seed
    )


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(1, 5))
def test_episodes_come_back_as_written(tmp_path_factory, lengths, stride):
    path = tmp_path_factory.mktemp("file") / "épisodes 1.h5"
    written = [noise_episode(rows, stride, seed) for seed, rows in enumerate(lengths)]
    write_episodes(path, written, {"note": "é"})
    file = EpisodeFile(path)
    assert file.record == {"note": "é"}
    for before, after in zip(written, file.read(range(len(file))), strict=True):
        for field in ("frames", "actions", "states", "seed", "frame_stride"):
            np.testing.assert_array_equal(getattr(before, field), getattr(after, field))


def test_stable_worldmodel_reads_our_file(dataset):
    from stable_worldmodel.data.formats.hdf5 import HDF5Dataset

    theirs, (ours,) = HDF5Dataset(path=dataset.path, num_steps=4), dataset.read([3])
    episode = theirs.load_episode(3)
    np.testing.assert_array_equal(episode["pixels"].permute(0, 2, 3, 1), ours.frames)
    np.testing.assert_array_equal(episode["action"][:-1].reshape(-1, 2), ours.actions)
    assert episode["action"][-1].isnan().all()
    assert theirs[0]["pixels"].shape == (4, 3, 32, 32) and theirs[0]["action"].shape == (4, 10)


def test_damaged_and_newer_files_are_named(tmp_path):
    path = tmp_path / "data.h5"
    with pytest.raises(InputError, match="no data set"):
        EpisodeFile(path)
    write_episodes(path, [noise_episode(5)])
    whole = path.read_bytes()
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(InputError, match="version 2, newer"):
        EpisodeFile(path)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="truncated"):
        EpisodeFile(path)


def test_unlike_episodes_leave_no_file(tmp_path):
    with pytest.raises(InputError, match="Episode 1"):
        write_episodes(tmp_path / "data.h5", [noise_episode(3), noise_episode(3, side=8)])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("actions", "message"), [(np.zeros((3, 2)), r"shape \(2, A\)"), (np.full((2, 2), np.nan), "finite")]
)
def test_bad_actions(actions, message):
    with pytest.raises(InputError, match=message):
        Episode(np.zeros((3, 4, 4, 3), np.uint8), actions)


@given(st.integers(0, 200), st.integers(0, 2**32))
def test_splits_share_nothing(episodes, seed):
    train, held_out = (set(split_indices(episodes, split)) for split in ("train", "eval"))
    assert train | held_out == set(range(episodes)) and not train & held_out
    assert len(held_out) == episodes // 10
    rng = np.random.default_rng(seed)
    assert (draw_episode_seed(rng, "train") % 2, draw_episode_seed(rng, "eval") % 2) == (0, 1)


def test_starts_are_uniform_over_valid_rows():
    episodes, rows = draw_starts(np.array([2, 4, 3, 9]), np.full(7000, 3), np.random.default_rng(0))
    found, counts = np.unique(np.stack([episodes, rows], 1), axis=0, return_counts=True)
    assert found.tolist() == [[1, 0]] + [[3, row] for row in range(6)]
    assert chisquare(counts).pvalue > 0.01


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path, overwrite=True) as draft:
        draft.write_text("ne")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("files", "target"),
    [
        ({"thesis.tex": ""}, "."),
        ({"run.json": '{"format": "theirs", "format_version": 1}'}, "."),
        ({"run.json": '{"format": "ours", "format_version": 1}', "notes.txt": ""}, "."),
        ({"data.h5": ""}, "data.h5"),
    ],
)
def test_a_folder_overwrites_nothing_but_a_folder_of_its_kind(files, target, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    kind = FolderKind("run.json", "ours", ("*.csv",))
    with pytest.raises(InputError, match="it stays"), atomic(tmp_path / target, overwrite=True, folder=kind):
        pass
    assert {path.name for path in tmp_path.iterdir()} == set(files)


def test_unfinished_work_goes_to_the_same_job_only(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(KeyboardInterrupt), resumable(out, {"seed": 0}) as work:
        (work / "half").touch()
        with pytest.raises(InputError, match="Another process"), resumable(out, {"seed": 0}):
            pass
        raise KeyboardInterrupt
    with resumable(out, {"seed": 1}) as work:
        assert not (work / "half").exists()
    with resumable(out, {"seed": 0}) as work:
        assert (work / "half").exists()
    assert not list(tmp_path.iterdir())
