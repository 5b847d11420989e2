"""Every format gives the episodes that went into it, and what is wrong with a file is named."""

import io
import json
import pickle
import tarfile

import imageio.v2 as imageio
import numpy as np
import pytest
import torch
import zstandard
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tempo_agents.cli import main
from tempo_datasets import InputError, files, open_dataset
from tempo_datasets.cache import made_once

import recordings
from mock_hub import serving
from recordings import flat, lengths_of, write_hdf5

pytestmark = pytest.mark.filterwarnings("ignore:`.*` is set to None|.*env_spec is None|.*is not provided")


@pytest.fixture(scope="module")
def episodes():
    return [*recordings.record("tworoom", 2, 12), *recordings.record("tworoom", 1, 5)]


def assert_holds(source, episodes, slack=0):
    """`slack` is for lossy images, in levels of 255 on average."""
    dataset = pickle.loads(pickle.dumps(open_dataset(source)))  # as a worker gets it
    assert dataset.lengths.tolist() == lengths_of(episodes).tolist() and len(dataset.sha256) == 64
    for every in (1, 5):
        for ours, theirs in zip(dataset.read(range(len(episodes)), every), episodes, strict=True):
            assert np.abs(ours.frames.astype(int) - theirs.frames[::every]).mean() <= slack
            if dataset.action_dim:
                assert np.array_equal(ours.actions, theirs.actions[: (len(ours.frames) - 1) * every])
    return dataset


def test_the_published_layout(episodes, tmp_path):
    path = recordings.write_published(tmp_path / "tworoom.h5", "tworoom", episodes)
    assert assert_holds(path, episodes).sha256 == files.file_digest(path)


@pytest.mark.parametrize(("kind", "slack"), [("hdf5", 0), ("lance", 2), ("folder", 4), ("video", 6)])
def test_stable_worldmodels_formats(episodes, tmp_path, kind, slack):
    if kind == "video":
        pytest.importorskip("decord")
    path = recordings.write_swm(
        tmp_path / {"hdf5": "a.h5", "lance": "a.lance"}.get(kind, "a"), kind, episodes, "tworoom"
    )
    assert assert_holds(path, episodes, slack).widths["pos_agent"] == 2


def test_minari(episodes, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = spaces.Dict(camera=spaces.Box(0, 255, (32, 32, 3), np.uint8), proprio=spaces.Box(0, 224, (2,)))
    pairs = [({"camera": one.frames, "proprio": one.states}, one.actions) for one in episodes]
    name = recordings.write_minari("lab/room-v0", space, spaces.Box(-1, 1, (2,)), pairs)
    assert assert_holds(name, episodes, 4).sha256 == open_dataset(tmp_path / "lab/room-v0").sha256
    with pytest.raises(InputError, match="minari download lab/other-v0"):
        open_dataset("minari:lab/other-v0")

    record = tmp_path / "lab/room-v0/data/metadata.json"
    record.write_text(
        json.dumps({k: v for k, v in json.loads(record.read_text()).items() if k != "action_space"})
    )
    with pytest.raises(InputError, match="does not list its spaces"):
        open_dataset(name)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_ogbenchs_npz(episodes, tmp_path, save):
    columns = flat(episodes, last_action=0.3)
    ends = np.isin(np.arange(len(columns["action"])), lengths_of(episodes).cumsum() - 1)
    notes = np.array([{"pickled": 1}])
    save(
        tmp_path / "a.npz",
        observations=columns["pixels"],
        actions=columns["action"],
        terminals=ends,
        notes=notes,
    )
    assert_holds(tmp_path / "a.npz", episodes)


def test_plain_arrays_flat_stacked_ragged_or_on_disk(episodes, tmp_path):
    assert_holds({**flat(episodes), "ep_len": lengths_of(episodes)}, episodes)
    assert_holds(
        {"frames": [one.frames for one in episodes], "actions": [one.actions for one in episodes]}, episodes
    )
    stacked = {
        "pixels": np.stack([one.frames for one in episodes[:2]]),
        "action": np.stack([one.actions for one in episodes[:2]]),
    }
    assert_holds({name: torch.from_numpy(one) for name, one in stacked.items()}, episodes[:2])
    for name, one in stacked.items():
        np.save(tmp_path / name, one)
    assert_holds(tmp_path, episodes[:2])
    assert_holds(episodes, episodes)


@given(
    first=st.booleans(),
    scale=st.sampled_from([None, 1, 255]),
    marker=st.sampled_from(["ep_idx", "episode_idx", "ep_len", "terminals"]),
    padding=st.integers(0, 3),
    actions=st.sampled_from(["last is NaN", "last is real", "first is NaN"]),
)
def test_a_file_as_people_save_it_gives_the_same_episodes(episodes, first, scale, marker, padding, actions):
    if (actions, padding, scale) == ("last is real", 1, None):
        return  # a black frame of padding cannot be told from a real one without reading every last frame
    parts = []
    for one in episodes:
        columns = recordings.columns_of(one, last_action=0.1 if actions == "last is real" else np.nan)
        frames = (
            columns["pixels"] if scale is None else (columns["pixels"] * (scale / 255)).astype(np.float32)
        )
        frames = np.append(
            frames, np.full((padding, 32, 32, 3), 0 if scale is None else np.nan, frames.dtype), 0
        )
        moves = np.append(
            np.roll(columns["action"], actions == "first is NaN", 0), np.full((padding, 2), np.nan), 0
        )
        parts.append((np.moveaxis(frames, -1, 1) if first else frames, moves))
    lengths = lengths_of(episodes) + padding
    marks = {"ep_len": lengths, "terminals": np.isin(np.arange(lengths.sum()), lengths.cumsum() - 1)}
    columns = dict(zip(("pixels", "action"), map(np.concatenate, zip(*parts, strict=True)), strict=True))
    assert_holds({**columns, marker: marks.get(marker, np.repeat([7, 3, 5], lengths))}, episodes)


def test_videos(episodes, tmp_path):
    folder = recordings.write_videos(tmp_path / "videos", [one.frames for one in episodes])
    (folder / "._take.mp4").write_bytes(b"what macOS leaves")
    (folder / "notes.txt").write_text("not a video")
    np.save(folder / "calibration", np.eye(3))
    assert assert_holds(folder, episodes, 2).action_dim == 0
    recordings.write_videos(folder, [episodes[0].frames], fps=30)
    with pytest.raises(InputError, match=r"10 frames a second and take 30-00.mp4 has 30"):
        open_dataset(folder)
    cut = folder / "take 30-00.mp4"
    cut.write_bytes(cut.read_bytes()[:900])
    with pytest.raises(InputError, match=r"take 30-00.mp4 is truncated"):
        open_dataset(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.pop("ep_len"), "no column that marks its episodes.*It has: action, pixels"),
        (lambda c: c.pop("pixels"), "no pixels column"),
        (lambda c: c.pop("action"), "no action column"),
        (
            lambda c: c.update(pixels=c["pixels"][:-4]),
            "truncated: its episodes take 32 rows, and pixels has 28",
        ),
        (lambda c: c.update(pixels=c["pixels"][np.arange(35) % 32]), "35 frames and 32 actions"),
        (lambda c: c.update(pixels=c["pixels"][..., 0, 0]), "no column pixels of RGB frames"),
        (lambda c: c.update(pixels=c["pixels"] / 100 - 1), "frames from -0.85 to 1.55"),
        (lambda c: c.update(wrist=c["pixels"], top=c.pop("pixels")), "several cameras: top, wrist"),
        (lambda c: c["action"].__setitem__(17, np.nan), "Episode 1 .* NaN actions that are not padding"),
        (lambda c: c.update(ep_idx=np.arange(c.pop("ep_len").sum()) % 2), "interleaved"),
    ],
)
def test_what_is_wrong_is_named(episodes, tmp_path, change, message):
    columns = {**flat(episodes), "ep_len": lengths_of(episodes)}
    change(columns)
    with pytest.raises(InputError, match=message):
        dataset = open_dataset(write_hdf5(tmp_path / "a.h5", columns))
        dataset.actions([0]), list(dataset.read([0]))


@pytest.mark.parametrize("name", ["a.h5", "a.npz", "a.h5.zst"])
def test_a_truncated_file_is_named(episodes, tmp_path, name):
    columns, path = {**flat(episodes), "ep_len": lengths_of(episodes)}, tmp_path / name
    np.savez(path, **columns) if name == "a.npz" else write_hdf5(path, columns)
    whole = zstandard.compress(path.read_bytes()) if name.endswith("zst") else path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        open_dataset(path)


@pytest.mark.parametrize(
    ("name", "at"),
    [
        ("pusht", "lewm-pusht/resolve/main/pusht_expert_train.h5.zst"),
        ("tworoom", "lewm-tworooms/resolve/main/tworoom.tar.zst"),
    ],
)
def test_a_published_name_says_its_size_downloads_and_unpacks_once(
    episodes, tmp_path, tempo_home, monkeypatch, caplog, name, at
):
    path = recordings.write_published(tmp_path / "data.h5", "tworoom", episodes)
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        tar.add(path, "../elsewhere/tworoom.h5")
    body = zstandard.compress(packed.getvalue() if ".tar" in at else path.read_bytes())
    with serving(f"/datasets/quentinll/{at}", body, "0" * 40, monkeypatch) as hub:
        assert main(["download", "--data", f"lewm/{name}"]) == 0
        asked = len(hub.asked)
        assert assert_holds(f"lewm/{name}", episodes).record["published"] == f"lewm/{name}"
        assert len(hub.asked) == asked and "GB and unpacks to" in caplog.text
        with pytest.raises(InputError, match="Could not download the data set lewm/cube"):
            open_dataset("lewm/cube")
    assert [one.name for one in files.files_in(tempo_home) if one.suffix != ".lock"] == [f"lewm-{name}.h5"]


def test_a_large_files_hash_is_kept_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SLOW_TO_HASH", 0)
    (path := tmp_path / "large").write_bytes(b"one")
    before, times = files.file_digest(path), path.stat()
    with monkeypatch.context() as unread:
        unread.delattr(files, "_contents_digest")
        assert files.file_digest(path) == before
    while path.stat().st_ctime_ns == times.st_ctime_ns:
        path.write_bytes(b"two")
    files.os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert files.file_digest(path) != before


def test_linked_folders_are_read_and_hashed(episodes, tmp_path):
    inner = recordings.write_videos(tmp_path / "elsewhere", [episodes[0].frames])
    (outer := tmp_path / "videos").mkdir()
    (outer / "day").symlink_to(inner)
    (inner / "back").symlink_to(outer)
    before = files.folder_digest(outer)
    recordings.write_videos(inner, [episodes[1].frames])
    assert files.folder_digest(outer) != before and len(assert_holds(outer, episodes[1:2], 2)) == 1


def test_a_video_that_is_cut_short_and_still_opens_is_named(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(60, 32, 32, 3), dtype=np.uint8)
    imageio.mimwrite(path := tmp_path / "take.mkv", noise, fps=10)
    path.write_bytes(path.read_bytes()[: 2 * path.stat().st_size // 3])
    with pytest.raises(InputError, match=r"truncated.*of its 6 seconds"):
        open_dataset(path)


def test_stacked_episodes_with_padding_or_terminals(episodes, dataset):
    padded = np.full((3, 13, 32, 32, 3), np.nan, np.float32)
    for rows, one in zip(padded, episodes, strict=True):
        rows[: len(one.frames)] = one.frames
    assert_holds({"pixels": padded}, episodes)
    with pytest.raises(InputError, match="terminal before its end"):
        open_dataset({"pixels": padded, "terminals": np.arange(13) == lengths_of(episodes)[:, None] - 1})
    assert open_dataset(f"{dataset.path}#pixels").frame_stride == 5


def test_what_a_kill_left_of_an_unpacking_goes(tmp_path):
    (tmp_path / "data.partial/draft").mkdir(parents=True)
    with made_once(tmp_path / "data") as draft:
        draft.touch()
    with made_once(tmp_path / "data") as again:
        assert again is None and [one.name for one in tmp_path.iterdir() if one.suffix != ".lock"] == ["data"]
