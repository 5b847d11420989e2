"""Folders of images, and the files of actions beside them."""

import pickle

import numpy as np
import pytest
from PIL import Image

from tempo_datasets import InputError, open_dataset
from tempo_datasets.formats.action_files import read_actions

SHAPE = (20, 24, 3)
ACTIONS = np.float32([[0.5, -1], [0.25, 2]])


def write_frames(folder, levels, name="frame{}.png", mode="RGB"):
    """Each frame is one grey, and is numbered from 0."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, level in enumerate(levels):
        Image.fromarray(np.full(SHAPE, level, np.uint8)).convert(mode).save(folder / name.format(number))
    return folder


def levels_in(data, column="pixels"):
    return [frames[:, 0, 0, 0].tolist() for frames in data.column(column, range(len(data)))]


def test_episodes_and_frames_are_in_natural_order_and_strays_are_ignored(tmp_path):
    for number, count in [(10, 3), (2, 12)]:
        folder = write_frames(tmp_path / f"Take {number}", range(number, number + count))
        np.save(folder / "actions.npy", np.arange(count - 1) + number)
        write_frames(folder, [255], "goal.png")
        for stray in (".DS_Store", "._frame0.png", "Thumbs.db", "notes.txt", "preview.mp4"):
            (folder / stray).write_text("stray")
    data = pickle.loads(pickle.dumps(open_dataset(tmp_path)))
    assert levels_in(data) == [list(range(2, 14)), [10, 11, 12]]
    assert data.actions([0, 1]).ravel().tolist() == [*range(2, 13), 10, 11]
    before = data.sha256
    write_frames(tmp_path / "Take 2", [99])
    assert open_dataset(tmp_path).sha256 != before


@pytest.mark.parametrize(
    ("name", "mode"),
    [("{}.PNG", "RGBA"), ("IMG_{}.JPG", "L"), ("{}.Jpeg", "RGB"), ("{}.bmp", "P"), ("{}.tiff", "LA")],
)
def test_one_folder_is_one_episode_in_any_mode_and_suffix(tmp_path, name, mode):
    data = open_dataset(write_frames(tmp_path, [0, 102, 255], name, mode))
    assert (levels_in(data), data.frame_shape, data.action_dim) == ([[0, 102, 255]], SHAPE, 0)


def test_sixteen_bits_are_scaled_and_times_are_ordered_as_fractions(tmp_path):
    for name, level in [("1.5", 65535), ("1.25", 32768), ("0.75", 0)]:
        Image.fromarray(np.full(SHAPE[:2], level, np.uint16)).save(tmp_path / f"{name}.png")
    assert levels_in(open_dataset(tmp_path)) == [[0, 128, 255]]


def test_a_photo_is_turned_upright(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    for number in range(2):
        Image.new("RGB", (24, 20)).save(tmp_path / f"{number}.jpg", exif=exif)
    assert open_dataset(tmp_path).frame_shape == (24, 20, 3)


@pytest.mark.parametrize("file", ["ep1/actions.npy", "ep1/Action.CSV", "ep1.npy", "ep1.csv"])
@pytest.mark.parametrize("frames", [2, 3])
def test_actions_lie_in_the_folder_or_beside_it(tmp_path, file, frames):
    write_frames(tmp_path / "ep1", range(1, frames + 1))
    (np.save if file.endswith("npy") else np.savetxt)(tmp_path / file, ACTIONS)
    for root in [tmp_path, *[tmp_path / "ep1"] * ("/" in file)]:
        assert np.array_equal(open_dataset(root).actions([0]), ACTIONS[: frames - 1])


@pytest.mark.parametrize("name", ["{camera}/{{}}.png", "{camera}_{{}}.png"])
def test_cameras_are_not_taken_for_episodes(tmp_path, name):
    for episode in ("a", "b"):
        for camera, levels in [("front", [1, 2, 3]), ("wrist", [7, 8, 9])]:
            file = tmp_path / episode / name.format(camera=camera)
            write_frames(file.parent, levels, file.name)
    for _ in ("without actions", "with them"):
        with pytest.raises(InputError, match="#front"):
            open_dataset(tmp_path)
        data = open_dataset(f"{tmp_path}#wrist")
        assert (levels_in(data), levels_in(data, "front")) == ([[7, 8, 9]] * 2, [[1, 2, 3]] * 2)
        for episode in ("a", "b"):
            np.save(tmp_path / episode / "actions.npy", ACTIONS)
    assert data.action_dim == 2


def test_episodes_whose_columns_are_in_another_order_are_refused(tmp_path):
    for episode, names in [("a", "dx,dy"), ("b", "dy,dx")]:
        (write_frames(tmp_path / episode, [1, 2]) / "actions.csv").write_text(f"{names}\n1,2\n")
    with pytest.raises(InputError, match=r"columns dx, dy, and .* has dy, dx"):
        open_dataset(tmp_path)


def test_arrays_with_previews_beside_them_are_still_arrays(tmp_path):
    np.save(write_frames(tmp_path, [1, 2]) / "observations.npy", np.full((2, 3, *SHAPE), 7, np.uint8))
    assert levels_in(open_dataset(tmp_path)) == [[7, 7, 7]] * 2


FAULTS = {
    "b has no actions.npy": lambda b: (b / "actions.npy").unlink(),
    "5 actions for 3 frames": lambda b: np.save(b / "actions.npy", np.ones((5, 2))),
    "3 actions for 3 frames.*every episode one fewer": lambda b: np.save(b / "actions.npy", np.ones((3, 2))),
    "3 axes in": lambda b: np.save(b / "actions.npy", np.ones((2, 3))),
    r"shape \(2, 2, 2\)": lambda b: np.save(b / "actions.npy", np.ones((2, 2, 2))),
    "is a pickle": lambda b: np.save(b / "actions.npy", np.array([{}, {}])),
    "Keep one": lambda b: np.savetxt(b / "actions.csv", ACTIONS),
    "has actions and no numbered images": lambda b: [one.unlink() for one in list(b.glob("*.png"))],
    "number of another image": lambda b: write_frames(b, [0], "frame{}.jpg"),
    "frame0.png is 8 x 9 px": lambda b: Image.new("RGB", (9, 8)).save(b / "frame0.png"),
    r"Row 1 of episode 1 .*\(8, 9, 3\)": lambda b: Image.new("RGB", (9, 8)).save(b / "frame1.png"),
    "frame2.png is truncated": lambda b: (b / "frame2.png").write_bytes(b""),
    "has the cameras depth, frame": lambda b: write_frames(b, [0] * 3, "depth{}.png"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_what_is_wrong_with_an_episode_is_named(tmp_path, message):
    for episode in ("a", "b"):
        np.save(write_frames(tmp_path / episode, [1, 2, 3]) / "actions.npy", ACTIONS)
    FAULTS[message](tmp_path / "b")
    with pytest.raises(InputError, match=message):
        list(open_dataset(tmp_path).read(range(2)))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cat.png", "dog.png"], "have no order"),
        (["ep0_0.png", "ep0_1.png", "ep1_0.png", "ep1_1.png"], "start again"),
    ],
)
def test_images_that_are_not_one_series_are_refused(tmp_path, names, message):
    for name in names:
        write_frames(tmp_path, [0], name)
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path)
    with pytest.raises(InputError, match="Give the folder"):
        open_dataset(tmp_path / names[0])


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1\n0.25,2",
        "\ufeffdx, dy\r\n0.5, -1\r\n\r\n0.25, 2\r\n,\r\n",
        '"dx";"dy"\n0,5;-1\n0,25;2\n',
        "0.5,,-1,\n0.25,,2,\n",
        "# dx dy\n5e-1 -1\n0.25 2\n",
        "0,1\n0.5,-1.0\n0.25,2.0\n",
        ",0,1\n0,0.5,-1\n1,0.25,2\n",
        "Frame\ttimestamp\tdx\tdy\treward\n0\t0.0\t0.5\t-1\t0\n1\t0.1\t0.25\t2\t1\n",
        "file,x,action_0,action_1\na.png,7,0.5,-1\nb.png,8,0.25,2\n",
    ],
)
def test_a_csv_as_people_and_libraries_write_it(tmp_path, text):
    (tmp_path / "actions.csv").write_bytes(text.encode())
    assert np.array_equal(read_actions(tmp_path / "actions.csv").values, ACTIONS)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (b"\n", "is empty"),
        (b"dx,dy\n1,2\n3\n", "Line 3 .* has 1 values"),
        (b"dx,dy\n1,2\n3,left\n", "Line 3 .* has 'left'"),
        (b"Run 3,\n1,2\n", "If it is a title"),
        (b"step,time\n1,2\n", "No column"),
        ("dx,dy\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_csv_that_cannot_be_read_is_refused_with_its_line(tmp_path, stored, message):
    (tmp_path / "actions.csv").write_bytes(stored)
    with pytest.raises(InputError, match=message):
        read_actions(tmp_path / "actions.csv")
