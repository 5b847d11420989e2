"""Files in other people's layouts give exactly their episodes, or are refused for the real cause."""

import h5py
import numpy as np
import pytest
import zarr
from gymnasium import spaces
from PIL import Image

from tempo_agents import TempoAgent
from tempo_agents.cli import main
from tempo_datasets import Episode, InputError, open_dataset
from tempo_envs.task_data import open_for

import recordings

LENGTHS = np.array([3, 12, 5, 4, 6, 3, 7, 4, 5, 3, 4, 8])
EPISODE, STEP = np.repeat(np.arange(12), LENGTHS), np.concatenate([np.arange(one) for one in LENGTHS])
LAST = np.repeat(LENGTHS, LENGTHS) - 1 == STEP
PIXELS = np.broadcast_to((20 * EPISODE + STEP).astype(np.uint8)[:, None, None, None], (len(STEP), 16, 16, 3))
ACTION = np.stack([EPISODE, STEP], 1).astype(np.float32)
FLAT = {"pixels": PIXELS, "action": ACTION}


def by_episode(group, **columns):
    return {
        f"{group}{n}/{name}": one[EPISODE[rows] == n]
        for n in range(12)
        for name, (one, rows) in columns.items()
    }


def padded(column):
    stacked = np.zeros((12, 12, *column.shape[1:]), column.dtype)
    stacked[EPISODE, STEP] = column
    return stacked


def written(store, columns, folder):
    if store == "hdf5":
        with h5py.File(folder / "data.h5", "w") as file:
            file.update(columns)
        return folder / "data.h5"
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
    "groups with a last frame": by_episode("episode_", actions=(ACTION[~LAST], ~LAST), pixels=(PIXELS, ...)),
}


@pytest.mark.parametrize(
    ("store", "layout"),
    [*(("hdf5", name) for name in LAYOUTS), ("zarr", "Diffusion Policy"), ("zarr", "padded")],
)
def test_a_layout_gives_its_episodes(store, layout, tmp_path):
    data = open_dataset(written(store, LAYOUTS[layout], tmp_path))
    assert data.lengths.tolist() == LENGTHS.tolist()
    assert np.array_equal(data.actions(range(12)), ACTION[~LAST])
    for every in (1, 2):
        frames = np.concatenate([one.frames for one in data.read(range(12), every)])
        assert np.array_equal(frames, PIXELS[STEP % every == 0])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"ep_len": LENGTHS - 1}, "seem to count steps"),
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
