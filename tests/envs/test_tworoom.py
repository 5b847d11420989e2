import cv2
import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from tempo_envs import Blur, ColourJitter, FactorShift
from tempo_envs.simulator import Snapshot
from tempo_envs.tasks.tworoom import TwoRoom

from helpers import window_of


def place(env, x, y):
    return env.reset(options={"start": Snapshot(0, np.zeros((0, 2)), np.float32([x, y]))})


def test_episodes_resemble_the_published_data():
    room, lengths = TwoRoom(), []
    for seed in range(200):
        lengths.append(len(list(room.play_expert(seed))))
    assert 82 < np.mean(lengths) < 92 and max(lengths) == 100


def test_crossroom_goals_lie_in_the_other_room():
    env = gym.make("tempo/TwoRoom-crossroom-v0", image_size=8)
    sides = set()
    for window in range(30):
        env.reset(seed=window)
        sides.add((window_of(env).start.state[0] < 112, window_of(env).goal.state[0] < 112))
    assert sides == {(True, False), (False, True)}


def test_no_frame_marks_the_goal():
    frame, _ = gym.make("tempo/TwoRoom-crossroom-v0").reset(seed=0)
    red, green, _ = np.moveaxis(frame.astype(int), -1, 0)
    assert (green <= red + 1).all()
    assert cv2.connectedComponents((red - green > 100).astype(np.uint8))[0] == 2  # the ground and one dot


@pytest.mark.parametrize(("shift", "open_y", "shut_y"), [(None, 49, 175), ("door_moved", 175, 49)])
def test_the_door_is_where_it_is_drawn(shift, open_y, shut_y):
    env = FactorShift(TwoRoom(), shift) if shift else TwoRoom()
    for y, passes in ((open_y, True), (shut_y, False)):
        frame, _ = place(env, 60, y)
        assert (frame[y, 112] > 200).all() == passes
        for _ in range(20):
            env.step([1, 0])
        assert (env.unwrapped.state()[0] > 112) == passes


def test_the_larger_agent_has_radius_12():
    def area(env):
        frame = place(env, 60, 120)[0].astype(int)
        return (frame[..., 0] - frame[..., 1] > 128).sum()

    assert area(FactorShift(TwoRoom(), "larger_agent")) / area(TwoRoom()) == pytest.approx(
        (12 / 7) ** 2, rel=0.05
    )


@pytest.mark.parametrize(
    ("shift", "start", "moved_to"),
    [
        ("larger_agent", (99, 120), (95, 120)),
        ("larger_agent", (22, 202), (26, 198)),
        ("larger_agent", (112, 49), None),
        ("door_moved", (110, 49), (100, 49)),
        ("door_moved", (15, 15), None),
    ],
)
def test_invalid_starts_move_to_the_nearest_valid_one(shift, start, moved_to):
    env = FactorShift(TwoRoom(), shift)
    assert place(env, *start)[1]["start_adjusted"] == (moved_to is not None)
    assert tuple(env.unwrapped.state()) == (moved_to or start)


@given(
    st.sampled_from(["larger_agent", "door_moved"]),
    st.floats(0, 1.15),
    st.floats(21, 203),
    st.floats(21, 203),
)
def test_the_simulator_accepts_every_adjusted_start(shift, severity, x, y):
    env = FactorShift(TwoRoom(image_size=8), shift, severity)
    if place(env, x, y)[1]["start_adjusted"]:
        before = env.unwrapped.state()
        env.step([0, 0])
        assert np.abs(env.unwrapped.state() - before).max() <= 0.5  # its own push-back from the wall


@pytest.mark.parametrize(("size", "sigma"), [(224, 2), (112, 1)])
def test_blur_is_a_gaussian_scaled_with_the_frame(size, sigma):
    clean, blurred = (
        place(TwoRoom(image_size=size), 60, 60)[0],
        place(Blur(TwoRoom(image_size=size)), 60, 60)[0],
    )
    expected = gaussian_filter(clean.astype(float), (sigma, sigma, 0), truncate=3, mode="mirror")
    assert np.abs(blurred - expected).max() < 2


def test_colour_jitter_matches_stable_worldmodel():
    from stable_worldmodel.wrapper.visual import ColorJitterWrapper

    ours, theirs = ColourJitter(gym.make("tempo/TwoRoom-v0")), ColorJitterWrapper(TwoRoom())
    draws = []
    for window in range(20):
        frame, _ = ours.reset(seed=window)
        draws.append((ours.brightness, ours.contrast, ours.saturation, ours.hue))
        theirs._db, theirs._dc, theirs._ds, theirs._dh = draws[-1]
        # Theirs holds the hue in 2-degree steps, which moves a pure colour by up to 9 levels.
        for _ in range(2):  # one draw holds for the episode
            assert np.abs(frame.astype(int) - theirs._apply(ours.unwrapped.observe())).max() <= 12
            frame = ours.step([0, 0.5])[0]
    reach = np.abs(np.array(draws) - [1, 1, 1, 0]).max(0) / [0.2, 0.2, 0.2, 0.05]
    assert ((reach > 0.7) & (reach <= 1)).all()
