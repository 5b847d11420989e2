"""Folders of images, and the files of actions beside them."""

import pickle

import cv2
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
    assert "Passed over: Take 10/Thumbs.db and 1 like it; Take 10/goal.png and 1 like it;" in data.notes[-1]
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
    for name, level in [("1.5", 65535), ("1.25", 32768), ("0.95", 0)]:
        Image.fromarray(np.full(SHAPE[:2], level, np.uint16)).save(tmp_path / f"{name}.png")
    assert levels_in(open_dataset(tmp_path)) == [[0, 128, 255]]


@pytest.mark.parametrize(("suffix", "channels"), [("png", ()), ("png", (3,)), ("pgm", ()), ("tif", (3,))])
def test_twelve_bits_of_sixteen_keep_their_contrast(tmp_path, suffix, channels):
    for number, level in enumerate([0, 1024, 4095, 65535]):
        cv2.imwrite(tmp_path / f"{number}.{suffix}", np.full((*SHAPE[:2], *channels), level, np.uint16))
    with pytest.warns(UserWarning, match="uses 12 of its 16 bits"):
        assert levels_in(open_dataset(tmp_path)) == [[0, 64, 255, 255]]


def test_a_gap_in_the_frames_numbers_is_never_silent(tmp_path):
    (write_frames(tmp_path, range(6)) / "frame3.png").unlink()
    with pytest.warns(UserWarning, match="missing, first between .*frame2.png and frame4.png"):
        open_dataset(tmp_path)
    np.save(tmp_path / "actions.npy", np.ones((5, 2)))  # which would pass for an action for each frame
    with pytest.raises(InputError, match=r"frame2\.png and frame4\.png are missing"):
        open_dataset(tmp_path)
    for number in (1, 5):
        (tmp_path / f"frame{number}.png").unlink()
    np.save(tmp_path / "actions.npy", ACTIONS)
    assert not open_dataset(tmp_path).notes


def test_action_columns_are_named_after_the_folder(tmp_path):
    file = write_frames(tmp_path, [1, 2, 3]) / "actions.csv"
    file.write_text("image,VY,reward,vx\nframe1.png,2,1,0.25\nframe0.png,-1,0,0.5\n")
    data = open_dataset(f"{tmp_path}#action=vx+VY")
    assert np.array_equal(data.actions([0]), ACTIONS) and data.unused == ("image", "reward")
    assert data.sha256 != open_dataset(f"{tmp_path}#action=vy+vx").sha256
    file.write_text("image,action\nframe1.png,2\nframe2.png,1\n")
    with pytest.raises(InputError, match="names other images"):
        open_dataset(tmp_path)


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
    for episode, names in [("a", "action_x,action_y"), ("b", "action_y,action_x")]:
        (write_frames(tmp_path / episode, [1, 2]) / "actions.csv").write_text(f"{names}\n1,2\n")
    with pytest.raises(InputError, match=r"columns action_x, action_y, and .* has action_y, action_x"):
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
        "\ufeffAction X, Action Y\r\n0.5, -1\r\n\r\n0.25, 2\r\n,\r\n",
        '"action[0]";"action[1]"\n0,5;-1\n0,25;2\n',
        "0.5,,-1,\n0.25,,2,\n",
        "# action0 action1\n5e-1 -1\n0.25 2\n",
        "0,1\n0.5,-1.0\n0.25,2.0\n",
        ",0,1\n0,0.5,-1\n1,0.25,2\n",
        "Frame\ttimestamp\taction.dx\taction.dy\treward\n0\t0.0\t0.5\t-1\t0\n1\t0.1\t0.25\t2\t1\n",
        "step,action_0,action_1\n10,0.25,2\n9,0.5,-1\n",
        "time[s],action_0,action_1\n1.5,0.25,2\n1.25,0.5,-1\n",
        ",frame_no,action_0,action_1\n0,1,0.25,2\n1,0,0.5,-1\n",
        "path,action_0,action_1\nrgb\\10.png,0.25,2\nrgb\\9.png,0.5,-1\n",
        "action_10,action_9\n-1,0.5\n2,0.25\n",
        "dt,action_0,action_1\n0.2,0.5,-1\n0.1,0.25,2\n",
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
        (b"action_0,action_1\n1,2\n3,left\n", "Line 3 .* has 'left'"),
        (b"action_0,action_1\n1,\n3,\n", "Line 2 .* has ''"),
        (b"Run 3,,\n1,2,3\n", "If it has a title"),
        (b"ts,vx,vy\n1,2,3\n", "not certain: its columns are ts, vx, vy.*action_0.*#action="),
        (b"action_x,action_time\n1,2\n", "action_time looks like a clock"),
        (b"0.10,3\n0.21,1\n0.30,4\n0.41,1\n0.50,5\n", "column 0 looks like a clock"),
        (b"3,0\n1,0\n4,0\n1,0\n5,1\n", "column 1 looks like .* an end flag"),
        (b"step,action\n0,1\n1,1\n3,1\n", "step .* skips or repeats"),
        (b"step,action\n0,1\n1,1\n0,1\n1,1\n", "step .* skips or repeats"),
        (b"k,action\n2,1\n0,1\n1,1\n4,1\n3,1\n", "column k .* another order"),
        ("dx,dy\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_csv_that_cannot_be_read_is_refused_with_its_line(tmp_path, stored, message):
    (tmp_path / "actions.csv").write_bytes(stored)
    with pytest.raises(InputError, match=message):
        read_actions(tmp_path / "actions.csv")
