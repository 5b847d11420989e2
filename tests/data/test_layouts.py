"""Files in other people's layouts give exactly their episodes, or are refused for the real cause."""

import itertools
import os
import re
import shutil
import warnings
from unittest.mock import Mock

import cv2
import h5py
import numpy as np
import pytest
import zarr
from gymnasium import spaces
from PIL import Image

from tempo_agents import TempoAgent
from tempo_agents.cli import main
from tempo_datasets import Episode, InputError, open_dataset
from tempo_datasets.formats import flat_hdf5
from tempo_envs.task_data import open_for

import recordings
from helpers import ROOT

LENGTHS = np.array([3, 12, 5, 4, 6, 3, 7, 4, 5, 3, 4, 8])
EPISODE, STEP = np.repeat(np.arange(12), LENGTHS), np.concatenate([np.arange(one) for one in LENGTHS])
LAST = np.repeat(LENGTHS, LENGTHS) - 1 == STEP
PIXELS = np.broadcast_to((20 * EPISODE + STEP).astype(np.uint8)[:, None, None, None], (len(STEP), 16, 16, 3))
ACTION = np.stack([EPISODE, STEP], 1).astype(np.float32)
BEFORE = np.roll(ACTION, 1, 0)  # each row has the action that led to its frame
FLAT = {"pixels": PIXELS, "action": ACTION}


def by_episode(group, **columns):
    return {
        f"{group}{n}/{name}": one[EPISODE[rows] == n]
        for n in range(12)
        for name, (one, rows) in columns.items()
    }


def libero(actions, simulated):
    columns = {"actions": actions, "obs/agentview_rgb": PIXELS, "obs/joint_states": 1.0 * STEP[:, None]}
    columns["states"] = np.stack([STEP / 20, simulated], 1)
    return by_episode("data/demo_", **{name: (one, ...) for name, one in columns.items()})


def padded(column):
    stacked = np.zeros((12, 12, *column.shape[1:]), column.dtype)
    stacked[EPISODE, STEP] = column
    return stacked


def written(store, columns, folder):
    if store == "hdf5":
        with h5py.File(folder / "data.h5", "w") as file:
            file.update(columns)
        return folder / "data.h5"
    if store == "npz":
        np.savez(folder / "data.npz", **columns)
        return folder / "data.npz"
    if store == "dict":
        return columns
    group = zarr.open_group(folder / "data.zarr", mode="w", zarr_format=2)
    for name, one in columns.items():
        group[name] = np.array(one)
    return folder / "data.zarr"


LAYOUTS = {
    "terminals and truncations": FLAT
    | {"terminals": LAST & (EPISODE < 3), "truncations": LAST & (EPISODE >= 3)},
    "dones beside idle terminals": FLAT | {"terminals": LAST & False, "Dones": LAST},
    "runs of terminals": FLAT | {"terminals": LAST | np.roll(LAST, -1)},
    "actions between frames": {"pixels": PIXELS, "action": ACTION[~LAST], "ep_len": LENGTHS[:, None]},
    "RGBA": {"images": np.pad(PIXELS, [(0, 0)] * 3 + [(0, 1)]), "Action": ACTION, "ep_idx": EPISODE},
    "grey": {"frames": PIXELS[..., 0], "actions": ACTION, "episode_index": EPISODE},
    "grey with a channel": {"img": PIXELS[:, None, ..., 0], "actions": ACTION, "episode_index": EPISODE},
    "next observations": {
        "observations": PIXELS,
        "next_observations": 0 * PIXELS,
        "actions": ACTION,
        "dones": LAST,
    },
    "padded": {"pixels": padded(PIXELS), "action": padded(ACTION), "lengths": LENGTHS},
    "Diffusion Policy": {
        "data/img": 1.0 * PIXELS[:],
        "data/action": ACTION,
        "meta/episode_ends": LENGTHS.cumsum(),
    },
    "robomimic": by_episode(
        "data/demo_", actions=(ACTION, ...), **{"obs/top": (PIXELS, ...), "next_obs/top": (0 * PIXELS, ...)}
    ),
    "a flag for each action": {"pixels": PIXELS, "action": ACTION[~LAST], "dones": np.roll(LAST, -1)[~LAST]},
    "lengths that count actions": {"pixels": PIXELS, "action": ACTION[~LAST], "ep_len": LENGTHS - 1},
    "joined recordings": FLAT | {"episode_index": EPISODE % 5, "frame_index": STEP},
    "joined lone episodes": FLAT | {"episode_index": 0 * EPISODE, "timestamp": STEP / 30},
    "only next observations": {"next_obs": PIXELS, "action": BEFORE, "dones": LAST},
    "Dreamer": {
        "image": PIXELS,
        "action": (BEFORE + 1e-30) * (STEP > 0)[:, None],
        "discount": 1.0 * STEP,
        "is_last": LAST,
    },
    "LIBERO": libero(BEFORE, STEP - 1),
    "LIBERO, remade with the frame first": libero(ACTION, STEP),
    "groups with a last frame": by_episode("episode_", actions=(ACTION[~LAST], ~LAST), pixels=(PIXELS, ...)),
}


@pytest.mark.parametrize(
    ("store", "layout"),
    [
        *(("hdf5", name) for name in LAYOUTS),
        ("zarr", "Diffusion Policy"),
        ("zarr", "padded"),
        *itertools.product(("npz", "dict"), ("Diffusion Policy", "robomimic")),
    ],
)
def test_a_layout_gives_its_episodes(store, layout, tmp_path):
    assert_whole(open_dataset(written(store, LAYOUTS[layout], tmp_path)))


def assert_whole(data):
    assert data.lengths.tolist() == LENGTHS.tolist()
    assert np.allclose(data.actions(range(12)), ACTION[~LAST], rtol=0, atol=1e-20)
    for every in (1, 2):
        frames = np.concatenate([one.frames for one in data.read(range(12), every)])
        assert np.array_equal(frames, PIXELS[STEP % every == 0])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"ep_len": LENGTHS - 1}, "seem to count steps"),
        (
            {"ep_len": LENGTHS, "action": np.where((STEP + EPISODE)[:, None], ACTION, np.nan)},
            "Episode 0 .* NaN",
        ),
        ({"ep_idx": EPISODE % 5}, "renumber the episodes"),
        ({"ep_idx": STEP % 2, "step_idx": np.arange(len(STEP)) // 2}, "interleaved"),
        ({"episode_ends": np.tile(LENGTHS[:6].cumsum(), 2)}, "ends before it begins"),
        ({"dones": LAST, "pixels": np.stack([PIXELS] * 3, 1)}, "stack of frames"),
        ({"ep_len": LENGTHS, "pixels": np.stack([PIXELS] * 12, 1)}, "stack of frames"),
        ({"dones": LAST, "pixels": np.concatenate([PIXELS] * 3, -1)}, "stack of frames"),
        (
            {
                "ep_len": [len(STEP)],
                "pixels": np.stack([np.roll(PIXELS[..., 0], n, 0) for n in (2, 1, 0)], 1),
            },
            "stack of frames",
        ),
        ({"ep_len": LENGTHS[:9]}, "seem to leave out some episodes"),
        ({"ep_len": LENGTHS[::-1], "ep_idx": EPISODE}, "episode 0 .* its episode index changes"),
        (
            {"ep_idx": EPISODE, "step_idx": STEP[np.lexsort((STEP.astype(str), EPISODE))]},
            "episode 1 .* goes back",
        ),
        ({"ep_len": LENGTHS, "pixels": 0, "top": PIXELS, "side": PIXELS}, r"top, side\. Keep one"),
    ],
)
def test_columns_that_disagree_are_refused(columns, message):
    with pytest.raises(InputError, match=message):
        open_dataset(FLAT | columns)


@pytest.mark.parametrize("kind", ["arrays", "padded PNG", "ALOHA's PNG", "npz"])
def test_a_file_for_each_episode(kind, tmp_path):
    def stored(frames):
        if "PNG" not in kind:
            return frames
        files = [cv2.imencode(".png", one if "ALOHA" in kind else one[..., ::-1].copy())[1] for one in frames]
        return np.stack([np.pad(one.ravel(), (0, 400 + len(frames) - one.size)) for one in files])

    tinted = PIXELS + np.uint8([0, 7, 3])
    for n in range(12):
        columns = {"observations/images/top": stored(tinted[n == EPISODE]), "action": ACTION[n == EPISODE]}
        columns["observations/qpos"] = ACTION[n == EPISODE] - 1
        path = written("npz" if kind == "npz" else "hdf5", columns, tmp_path)
        if "ALOHA" in kind:
            with h5py.File(path, "a") as file:
                file.attrs.update(compress=True, fps=50)
        path.rename(path.with_stem(f"episode_{n}"))
    np.savez(tmp_path / "calibration.npz", matrix=np.eye(3))
    (tmp_path / "episode_0_video.mp4").write_text("a preview")
    data = open_dataset(tmp_path)
    assert np.array_equal(np.concatenate(data.column("pixels", range(12))), tinted)
    assert np.array_equal(data.actions(range(12)), ACTION[~LAST]) and data.fps == (
        50 if "ALOHA" in kind else None
    )
    assert data.notes[-1] == "Passed over: calibration.npz; episode_0_video.mp4."
    assert (open_dataset(f"{tmp_path}#top,action-qpos").actions(range(12)) == 1).all()
    assert open_dataset(next(tmp_path.glob("episode_1.*"))).lengths.tolist() == [12]
    written("hdf5", {"observations/images/top": PIXELS}, tmp_path).rename(tmp_path / "episode_12.h5")
    with pytest.raises(InputError, match=r"episode_12\.h5 has .* 0 action axes"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(("packing", "inside"), [("zip", "data.zarr"), ("zip", "."), ("gztar", ".")])
def test_an_archive_is_read_and_what_else_it_holds_is_named(packing, inside, tmp_path):
    store = written("zarr", LAYOUTS["Diffusion Policy"], tmp_path / "take")
    (store.parent / inside / "0.mp4").write_text("a preview")
    data = open_dataset(shutil.make_archive(tmp_path / "packed", packing, store.parent / inside))
    assert_whole(data)
    assert data.notes[-1] == "Passed over: 0.mp4."


@pytest.mark.parametrize("column", ["pixels", "action", "joints"])
def test_a_missing_zarr_chunk_is_never_silent(column, tmp_path):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=3 if column == "action" else 2)
    for name, one in {"pixels": PIXELS + 1, "action": ACTION + 1, "joints": ACTION + 1}.items():
        spare = np.concatenate([one, 0 * one])  # whose chunks zarr leaves out
        group.create_array(name, data=spare, chunks=(8, *one.shape[1:]))
    group["ep_len"] = LENGTHS
    with warnings.catch_warnings(action="ignore"):
        assert open_dataset(tmp_path).lengths.tolist() == LENGTHS.tolist()
    (tmp_path / column / {"pixels": "2.0.0.0", "action": "c/2/0", "joints": "2.0"}[column]).unlink()
    said = (
        pytest.warns(UserWarning, match="joints")
        if column == "joints"
        else pytest.raises(InputError, match=f"lacks chunks of {column}")
    )
    with said:
        open_dataset(tmp_path)


def test_every_column_that_is_not_read_is_named(tmp_path):
    columns = LAYOUTS["robomimic"] | {"data/demo_3/force": STEP, "mask/train": np.array([b"demo_0"])}
    assert set(open_dataset(written("hdf5", columns, tmp_path)).unused) == {
        "next_obs/top",
        "force",
        "mask/train",
    }
    del columns["data/demo_5/actions"]
    with pytest.raises(InputError, match=r"demo_5 .* lacks actions"):
        open_dataset(written("hdf5", columns, tmp_path))


@pytest.mark.parametrize(
    ("name", "stored", "message"),
    [
        ("a.tfrecord-00000", bytes(16), "none of the formats"),
        ("a.h5", b"version https://git-lfs.example", "git lfs pull"),
        ("a.pkl", bytes(16), "is a pickle"),
        ("a.npz.zst", bytes(16), "Unpack it"),
    ],
)
def test_an_intact_file_is_not_called_truncated(name, stored, message, tmp_path):
    (tmp_path / name).write_bytes(stored)
    with pytest.raises(InputError, match=message) as refusal:
        open_dataset(tmp_path / name)
    assert "again" not in str(refusal.value)


def test_a_missing_zarr_codec_is_named(tmp_path):
    (written("zarr", FLAT, tmp_path) / "pixels/.zarray").write_text('{"compressor": {"id": "rare"}}')
    with pytest.raises(InputError, match="codec rare: pip install"):
        open_dataset(tmp_path)


@pytest.mark.filterwarnings("ignore:`.*` is set to None|.*env_spec is None|.*is not provided")
def test_minaris_nested_cameras_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    image, frames = spaces.Box(0, 255, (16, 16, 3), np.uint8), np.array(PIXELS[:3])
    space = spaces.Dict(cameras=spaces.Dict(top=image, side=image))
    pairs = [({"cameras": {"top": frames, "side": frames + 90}}, ACTION[:2])]
    name = recordings.write_minari("lab/nested-v0", space, spaces.Box(-9, 9, (2,)), pairs)
    assert open_dataset(f"{name}#side").unused == ("cameras/top",)
    tiles = next(open_dataset(f"{name}#top,side").read([0])).frames
    assert (tiles[:, 0, 0, 0].tolist(), tiles[:, 0, -1, 0].tolist()) == ([0, 1, 2], [90, 91, 92])


def test_inspect_opens_a_file_a_few_times_and_takes_any_name(in_tmp, monkeypatch, capsys):
    path = written("hdf5", LAYOUTS["robomimic"], in_tmp).rename(os.fsdecode(b"caf\xe9.h5"))
    monkeypatch.setattr(flat_hdf5, "paths_in", visit := Mock(wraps=flat_hdf5.paths_in))
    assert main(["inspect", str(path)]) == 0 and visit.call_count < 6
    assert "Rate: not stated" in capsys.readouterr().out


def test_inspect_shows_the_actions_that_training_gets(in_tmp, capsys):
    episodes = recordings.record("pusht", 2, 6, image_size=96, quality="default")
    states, moves = (
        np.concatenate(part)
        for part in zip(*((one.states[:-1], one.actions) for one in episodes), strict=True)
    )
    columns = {
        "img": np.concatenate([one.frames[:-1] for one in episodes]),
        "state": states[:, :5],
        "ep_len": [6, 6],
    }
    assert (
        main(["inspect", str(written("npz", columns | {"action": states[:, :2] + 100 * moves}, in_tmp))]) == 0
    )
    said, kept = capsys.readouterr().out, np.delete(moves, [5, 11], 0)[:, 0]
    assert "converted to offsets" in said and f"axis 0: from {kept.min():.3g} to {kept.max():.3g}" in said


def test_the_manuals_example(in_tmp, capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)[1])
    assert capsys.readouterr().out == "[20 40] 2 30.0\n"


def test_no_reader_advises_a_flag_without_its_command():
    sources = [*(ROOT / "datasets/tempo_datasets").rglob("*.py"), ROOT / "envs/tempo_envs/task_data.py"]
    for file in (
        one for one in sources if one.name != "files.py"
    ):  # which writes, for commands that have one
        assert not re.findall(r"\s--[a-z]+", re.sub(r"`tempo .*?`", "", file.read_text())), file


def test_a_pickled_zarr_column_is_never_opened(tmp_path):
    path = written("zarr", FLAT | {"ep_len": LENGTHS}, tmp_path)
    (path / "action/.zarray").write_text('{"filters": [{"id": "pickle"}]}')
    with pytest.raises(InputError, match="is a pickle"):
        open_dataset(path)


@pytest.mark.filterwarnings("ignore:`.*` is set to None|.*env_spec is None|.*is not provided")
def test_a_minari_episode_without_its_last_frame_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    pairs = [(np.zeros((frames, 32, 32, 3), np.uint8), np.zeros((4, 2), np.float32)) for frames in (5, 4)]
    name = recordings.write_minari(
        "lab/short-v0", spaces.Box(0, 255, (32, 32, 3), np.uint8), spaces.Box(-1, 1, (2,)), pairs
    )
    with pytest.raises(InputError, match=r"Episode 1 .* lists 4 steps, and has only 4 rows"):
        list(open_dataset(name).read([0, 1]))


def test_actions_in_other_units_are_caught(agent, dataset, caplog):
    with pytest.raises(InputError, match="far outside the bounds of TwoRoom"):
        open_for(FLAT | {"action": 20 * ACTION, "ep_len": LENGTHS}, "tworoom")
    with pytest.warns(UserWarning, match="in the task's units"):
        open_for(FLAT | {"action": ACTION / 1000, "ep_len": LENGTHS}, "tworoom")
    scaled = [Episode(one.frames, 0.01 * one.actions, 5) for one in dataset.read(range(5))]
    TempoAgent.fit(agent.world_model, scaled, steps=0)
    assert "spread 0.01 times as widely" in caplog.text


def test_inspect_says_what_it_read_and_draws_it(in_tmp, capsys):
    path = written("hdf5", LAYOUTS["robomimic"], in_tmp)
    assert main(["inspect", str(path)]) == 0
    said = capsys.readouterr().out
    for fact in (
        "Episodes: 12, of which 1",
        "2 to 11 steps",
        "from obs/top",
        "axis 0: from 0 to 11",
        "training: next_obs/top",
    ):
        assert fact in said
    sheet = np.asarray(Image.open(in_tmp / "runs/inspect.png"))
    assert (sheet[10, 10, 0], sheet[-10, -10, 0]) == (PIXELS[0, 0, 0, 0], PIXELS[-1, 0, 0, 0])


@pytest.mark.parametrize(
    "columns",
    [
        {"terminals": LAST, "infos/done": STEP == 1, "obs/lengths": STEP},
        {"ep_len": LENGTHS, "episode_id": np.arange(12)},
        {"ep_len": LENGTHS, **{name: np.concatenate([one, 0 * one]) for name, one in FLAT.items()}},
        {"pixels": padded(PIXELS), "action": padded(ACTION), "step_idx": padded(STEP), "ep_len": LENGTHS},
    ],
    ids=["nested lookalikes", "an id for each episode", "spare rows", "a padded step index"],
)
def test_a_healthy_file_with_further_columns_is_read_as_it_is(columns):
    assert open_dataset(FLAT | columns).lengths.tolist() == LENGTHS.tolist()
