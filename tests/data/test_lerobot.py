"""LeRobot's folders, written here in the layouts of its versions 2 and 3."""

import io
import json
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tempo_agents.cli import main
from tempo_datasets import InputError, open_dataset
from tempo_datasets.formats.playback import Film, Playhead
from tempo_envs.task_data import open_for

FPS, LENGTHS, SHAPE = 10, (14, 5, 9), (64, 80, 3)
TOP, WRIST, STATE = "observation.images.top", "observation.images.wrist", "observation.state"
CODECS = {"av1": ("libsvtav1", {"g": "2", "preset": "12"}), "h264": ("libx264", {"g": "6", "bf": "2"})}
CODECS["hevc"] = "libx265", {"x265-params": "keyint=10:min-keyint=10:scenecut=0:b-adapt=0:log-level=none"}
PATHS = {
    "v2": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
    "v3": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}


def steps_of(episode):
    return sum(LENGTHS[:episode]) + np.arange(LENGTHS[episode])


def frames_of(episode, camera):
    """The red of a frame tells its step, and the blue its camera."""
    colours = [(20 + 8 * step, 90, 40 if camera == TOP else 200) for step in steps_of(episode)]
    return np.broadcast_to(np.uint8(colours)[:, None, None], (len(colours), *SHAPE)).copy()


def vectors_of(episode):
    steps = np.float32(steps_of(episode))[:, None]
    return {"action": steps * np.float32([1, -1]), STATE: steps + np.float32([0.25, 0.5, 0.75])}


def write_video(*given):
    """In a thread of its own, since as root the AV1 encoder gives its thread real-time priority for good."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(encode, *given).result()


def encode(path, frames, codec):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as video:
        stream = video.add_stream(CODECS[codec][0], FPS, options=CODECS[codec][1])
        stream.height, stream.width, stream.pix_fmt = *SHAPE[:2], "yuv420p"
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        video.mux(stream.encode())


def write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=6)


def table_of(episode, embedded, vectors):
    def png(frame):
        Image.fromarray(frame).save(stored := io.BytesIO(), "PNG")
        return {"bytes": stored.getvalue(), "path": "frame.png"}

    rows = np.arange(LENGTHS[episode])
    columns = {name: pa.array(list(one)) for name, one in vectors(episode).items()}
    columns |= {camera: list(map(png, frames_of(episode, camera))) for camera in (TOP, WRIST) * embedded}
    return pa.table(
        columns
        | {"timestamp": np.float32(rows / FPS), "frame_index": rows, "episode_index": 0 * rows + episode}
        | {"index": steps_of(episode), "task_index": 0 * rows}
    )


def write_lerobot(folder, version="v3.0", frames="image", vectors=vectors_of):
    """Version 2 has two episodes to a chunk. Version 3 has two in its first file, and one in its second."""
    (data_path, video_path), embedded, listed = PATHS[version[:2]], frames == "image", []
    for number, together in enumerate([(0, 1), (2,)] if version == "v3.0" else [(0,), (1,), (2,)]):
        place = {
            "episode_chunk": number // 2,
            "episode_index": number,
            "chunk_index": 0,
            "file_index": number,
        }
        tables = [table_of(episode, embedded, vectors) for episode in together]
        write_table(folder / data_path.format(**place), pa.concat_tables(tables))
        for camera in (TOP, WRIST) * (not embedded):
            film = np.concatenate([frames_of(episode, camera) for episode in together])
            write_video(folder / video_path.format(video_key=camera, **place), film, frames)
        for episode in together:
            listed.append(row := {"episode_index": episode, "tasks": ["reach"], "length": LENGTHS[episode]})
            for group in ("data", f"videos/{TOP}", f"videos/{WRIST}") * (version == "v3.0"):
                row |= {f"{group}/chunk_index": 0, f"{group}/file_index": number}
                row[f"{group}/from_timestamp"] = sum(LENGTHS[together[0] : episode]) / FPS
    camera = {"dtype": "image" if embedded else "video", "shape": SHAPE}
    features = {name: {"dtype": "float32", "shape": one.shape[1:]} for name, one in vectors(0).items()}
    features |= {TOP: camera, WRIST: camera, "timestamp": {"dtype": "float32", "shape": [1]}}
    features |= {name: {"dtype": "int64", "shape": [1]} for name in ("frame_index", "episode_index", "index")}
    info = {
        "codebase_version": version,
        "fps": FPS,
        "total_episodes": 3,
        "chunks_size": 2,
        "features": features,
    }
    (folder / "meta").mkdir()
    (folder / "meta/info.json").write_text(
        json.dumps(info | {"data_path": data_path, "video_path": None if embedded else video_path})
    )
    if version == "v3.0":
        write_table(folder / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listed))
    else:
        (folder / "meta/episodes.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in listed))
    return folder


def edit_info(folder, change):
    change(info := json.loads((folder / "meta/info.json").read_text()))
    (folder / "meta/info.json").write_text(json.dumps(info))


def edit_column(path, name, values):
    table = pq.read_table(path)
    pq.write_table(table.set_column(table.column_names.index(name), name, pa.array(values)), path)


def assert_shows(found, expected):
    assert found.shape == expected.shape and found.dtype == np.uint8
    assert np.abs(found.astype(int) - expected).mean((1, 2)).max() < 4  # half of what one step changes


@pytest.mark.parametrize(
    ("version", "frames"),
    [
        ("v2.0", "h264"),
        ("v2.1", "av1"),
        ("v2.1", "image"),
        ("v3.0", "h264"),
        ("v3.0", "av1"),
        ("v3.0", "image"),
    ],
)
def test_every_camera_and_vector_is_read_in_any_order(tmp_path, version, frames):
    data = pickle.loads(pickle.dumps(open_dataset(write_lerobot(tmp_path, version, frames))))
    assert (data.lengths.tolist(), data.frame_shape, data.action_dim) == (list(LENGTHS), SHAPE, 2)
    assert (data.sources["pixels"], data.unused, data.widths[STATE]) == (TOP, (WRIST, STATE), 3)
    for index, episode in enumerate(data.read(range(3))):
        assert_shows(episode.frames, frames_of(index, TOP))
        assert np.array_equal(episode.actions, vectors_of(index)["action"][:-1])
    with data.reading() as read:
        for index, rows in [
            (1, slice(4, 5)),
            (0, slice(13, 14)),
            (0, slice(1, 14, 6)),
            (2, slice(3, 8, 2)),
        ] * 2:
            for camera in (TOP, WRIST):
                assert_shows(read(camera, index, rows), frames_of(index, camera)[rows])
            for name in (STATE, "proprio"):
                assert np.array_equal(read(name, index, rows), vectors_of(index)[STATE][rows])


def test_a_camera_is_picked_by_name_and_depth_is_never_the_default(tmp_path):
    first, second = open_dataset(write_lerobot(tmp_path)), open_dataset(f"{tmp_path}#{WRIST}")
    assert_shows(next(second.read([1])).frames, frames_of(1, WRIST))
    assert first.sha256 != second.sha256
    with pytest.raises(InputError, match=f"no column side.*{WRIST}"):
        open_dataset(f"{tmp_path}#side")
    edit_info(tmp_path, lambda info: info["features"][TOP].update(info={"is_depth_map": True}))
    assert open_dataset(tmp_path).sources["pixels"] == WRIST


def test_actions_in_parts_are_joined_and_matrices_are_read(tmp_path):
    def vectors(episode):
        whole = vectors_of(episode)
        return {"action.arm": whole["action"], "action.grip": whole[STATE][:, 0]}

    write_lerobot(tmp_path, "v2.1", vectors=vectors)
    for episode, path in enumerate(sorted(tmp_path.glob("data/*/*"))):
        touch = [[[step, 0], [0, step]] for step in steps_of(episode).tolist()]
        pq.write_table(pq.read_table(path).append_column("touch", pa.array(touch)), path)
    edit_info(tmp_path, lambda info: info["features"].update(touch={"dtype": "int64", "shape": [2, 2]}))
    data = open_dataset(tmp_path)
    assert (data.sources["action"], data.unused) == ("action.arm + action.grip", (WRIST, "touch"))
    assert data.actions([1])[0].tolist() == [14, -14, 14.25]
    assert data.column("touch", [2])[0][1].tolist() == [[20, 0], [0, 20]]


def episodes_shown(data):
    """The recording's numbers of its episodes, once each is known to have its own frames and actions."""
    numbers = []
    for episode in data.read(range(len(data))):
        numbers.append(number := [0, 14, 19].index(episode.actions[0, 0]))
        assert_shows(episode.frames, frames_of(number, TOP))
        assert np.array_equal(episode.actions, vectors_of(number)["action"][:-1])
    return numbers


@pytest.mark.parametrize(
    "times", [[0, 0.1, 0.1, 0.3, 0.4], [0.1, 0.2, 0.3, 0.4, 0.5], [0, 0.13, 0.26, 0.39, 0.52]]
)
def test_a_video_with_a_frame_for_each_row_is_paired_whatever_the_clock_says(tmp_path, times):
    table = write_lerobot(tmp_path, "v2.1", "h264") / "data/chunk-000/episode_000001.parquet"
    edit_column(table, "timestamp", np.float32(times))
    pq.write_table(pq.read_table(table).take([3, 0, 4, 1, 2]), table)
    assert episodes_shown(open_dataset(tmp_path)) == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*Left out")
@pytest.mark.parametrize(
    ("filmed", "bounds", "kept"),
    [
        ((14, 5, 9), [(0, 14), (14, 19), (19, 28)], [0, 1, 2]),
        ((14, 5, 9), [(2, 16), (16, 21), (21, 30)], [0, 1, 2]),
        ((14, 5, 9), [(0, 15), (15, 21), (21, 31)], [0, 1, 2]),
        ((14, 5, 9), [(0, 14), (0, 5), (0, 9)], [0, 1, 2]),
        ((14, 3, 9), [(0, 14), (14, 17), (17, 26)], [0, 2]),
        ((14, 6, 9), [(0, 14), (14, 20), (20, 29)], [0, 2]),
        ((14, 3, 11), [(0, 14), (14, 17), (17, 28)], [0]),
        ((14, 3, 9), [(0, 14), (14, 19), (19, 28)], []),
        ((14, 3, 9), [(0, 14), (14, 19), (17, 26)], []),
        ((14, 7, 9), [(0, 14), (14, 19), (19, 28)], []),
        ((14, 5, 9), [(0, 16), (16, 21), (21, 28)], []),
    ],
)
def test_no_row_gets_another_episodes_frame_whatever_the_bounds_say(tmp_path, filmed, bounds, kept):
    listing = write_lerobot(tmp_path, frames="h264") / "meta/episodes/chunk-000/file-000.parquet"
    film = np.concatenate(
        [np.resize(frames_of(one, TOP), (count, *SHAPE)) for one, count in enumerate(filmed)]
    )
    write_video(tmp_path / f"videos/{TOP}/chunk-000/file-000.mp4", film, "h264")
    starts, ends = np.divide(bounds, FPS).T
    edit_column(listing, f"videos/{TOP}/file_index", [0] * 3)
    edit_column(listing, f"videos/{TOP}/from_timestamp", starts)
    pq.write_table(
        pq.read_table(listing).append_column(f"videos/{TOP}/to_timestamp", pa.array(ends)), listing
    )
    if kept:
        assert episodes_shown(open_dataset(tmp_path)) == kept
    else:
        with pytest.raises(InputError, match=r"No episode .* has a frame for each row"):
            open_dataset(tmp_path)


def test_dropped_rows_keep_their_frames_and_split_the_episode(tmp_path):
    table = write_lerobot(tmp_path, "v2.1", "h264") / "data/chunk-000/episode_000000.parquet"
    pq.write_table(pq.read_table(table).take(rows := [*range(6), *range(9, 14)]), table)
    (listing := tmp_path / "meta/episodes.jsonl").write_text(listing.read_text().replace("14", "11"))
    with pytest.warns(UserWarning, match="split"):
        data = open_dataset(tmp_path)
    assert data.lengths.tolist() == [6, 5, 5, 9]
    assert_shows(np.concatenate(data.column("pixels", [0, 1])), frames_of(0, TOP)[rows])
    assert data.actions([0, 1])[:, 0].tolist() == [0, 1, 2, 3, 4, 9, 10, 11, 12]


def test_episodes_that_lack_a_named_cameras_video_are_left_out_for_all_cameras(tmp_path):
    write_lerobot(tmp_path, "v2.1", "h264")
    (tmp_path / f"videos/chunk-000/{WRIST}/episode_000001.mp4").unlink()
    edit_info(
        tmp_path, lambda info: info.update(features={"unplugged": info["features"][TOP], **info["features"]})
    )
    edit_info(
        tmp_path,
        lambda info: info.update(data_path=info["data_path"].replace("episode_chunk", "chunk_index")),
    )
    assert episodes_shown(open_dataset(tmp_path)) == [0, 1, 2]
    with pytest.warns(UserWarning, match=f"Left out episode 1: for {WRIST}, the video is missing"):
        data = open_dataset(f"{tmp_path}#top,wrist,state")
    assert data.lengths.tolist() == [14, 9] and data.fps == FPS and data.unused == ("unplugged",)
    assert [list(one) for one in data.record["sensors"].values()] == [["top", "wrist"], ["state"]]
    tiles = next(data.read([1])).frames
    for left, camera in [(0, TOP), (128, WRIST)]:
        assert_shows(tiles[:, :64, left : left + 80], frames_of(2, camera))


def test_hevc_is_read_at_every_frame_in_any_order(tmp_path):
    frames = np.concatenate([frames_of(one, TOP) for one in range(3)])
    write_video(path := tmp_path / "a.mp4", frames, "hevc")
    for number in range(len(frames)):
        with closing(Playhead()) as playhead:
            for one in (number, number // 2):
                assert_shows(playhead.frame(Film.of(path), one)[None], frames[one : one + 1])


def test_training_gets_scaled_frames_that_are_decoded_once(tmp_path, monkeypatch):
    data = open_dataset(write_lerobot(tmp_path, frames="av1"))
    assert open_for(data, None, 32) is data  # its frames are small already
    small = data.scaled(16)
    for _ in ("decoded", "kept"):
        for index, episode in enumerate(small.read(range(3), every=2)):
            assert_shows(episode.frames, frames_of(index, TOP)[::2, :16, :16])
        monkeypatch.setattr(Playhead, "frame", None)
    assert small.sha256 == data.sha256 and small.frame_shape == SHAPE


@pytest.mark.parametrize("number", [0, 7])
def test_an_episode_is_found_when_its_file_number_is_wrong(tmp_path, number):
    edit_column(
        write_lerobot(tmp_path) / "meta/episodes/chunk-000/file-000.parquet", "data/file_index", [number] * 3
    )
    assert_shows(next(open_dataset(tmp_path).read([2])).frames, frames_of(2, TOP))


@pytest.mark.parametrize(
    ("version", "gone"),
    [
        ("v2.1", ["data/chunk-001/episode_000002.parquet"]),
        ("v2.1", ["meta/episodes.jsonl"]),
        ("v3.0", ["data/chunk-000/file-001.parquet"]),
        ("v3.0", [f"videos/{TOP}/chunk-000/file-00{one}.mp4" for one in (0, 1)]),
        ("v3.0", ["meta/episodes/chunk-000/file-000.parquet"]),
        ("v3.0", ["meta/info.json"]),
    ],
)
def test_missing_files_are_named(tmp_path, version, gone):
    write_lerobot(tmp_path, version, "h264")
    for name in gone:
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match=f"is incomplete: it lacks {', '.join(gone)}. Copy"):
        open_dataset(f"{tmp_path}#{TOP}")


VIDEO, TABLE = f"videos/{TOP}/chunk-000/file-001.mp4", "data/chunk-000/file-001.parquet"
FAULTS = {
    "no folder named videos": lambda at: shutil.move(at / "videos", at / "video"),
    f"pointers in place of {VIDEO}": lambda at: (at / VIDEO).write_text("version https://git-lfs.example"),
    "gives data_path as '{take}'": lambda at: edit_info(at, lambda info: info.update(data_path="{take}")),
    "lists episode 0 twice": lambda at: edit_column(
        next(at.glob("meta/episodes/*/*")), "episode_index", [0, 1, 0]
    ),
    "file-001.mp4 is truncated": lambda at: (at / VIDEO).write_bytes((at / VIDEO).read_bytes()[:200]),
    "file-001.parquet is truncated": lambda at: (at / TABLE).write_bytes((at / TABLE).read_bytes()[:200]),
    "4 rows of episode 2.*gives it 9": lambda at: pq.write_table(pq.read_table(at / TABLE)[:4], at / TABLE),
    "lack action, or differ": lambda at: edit_column(at / TABLE, "action", [[0.0, 0.0]] * 8 + [None]),
    "counts 5 episodes.*lists 3": lambda at: edit_info(at, lambda info: info.update(total_episodes=5)),
    "version as v1.6": lambda at: edit_info(at, lambda info: info.update(codebase_version="v1.6")),
    "does not give 'fps'": lambda at: edit_info(at, lambda info: info.pop("fps")),
}


@pytest.mark.parametrize("message", FAULTS)
def test_what_is_wrong_with_a_folder_is_named(tmp_path, message):
    FAULTS[message](write_lerobot(tmp_path, frames="h264"))
    with pytest.raises(InputError, match=message):
        list(open_dataset(tmp_path).read(range(3)))


def test_videos_without_pyav_say_what_to_install(tmp_path, monkeypatch):
    write_lerobot(tmp_path, frames="h264")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match="pip install av"):
        open_dataset(tmp_path)


def test_inspect_names_the_camera_and_what_is_left_out(in_tmp, capsys):
    assert main(["inspect", str(write_lerobot(in_tmp / "robot")), "--out", "sheet.png"]) == 0
    said = capsys.readouterr().out
    assert f"28 of 64 x 80 px from {TOP}" in said and WRIST in said and "frame_index" not in said
    assert "Rate: 10 steps a second" in said
