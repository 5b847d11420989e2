import json
import warnings

import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tempo_agents import Controller, InputError, TempoAgent, evaluate
from tempo_agents.adaptation.registration import Registration, Scenery
from tempo_datasets.frames import resize
from tempo_datasets.sensors import TILE, Sensors

from helpers import starts

pytestmark = pytest.mark.filterwarnings("ignore:A camera has moved")
HEIGHT, WIDTH, MARGIN, INSIDE = 96, 128, 40, np.s_[20:-20, 20:-20]
ROOM = np.random.default_rng(0).integers(40, 200, (11, 13, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
LENS = np.array([[150, 0, (WIDTH - 1) / 2], [0, 150, (HEIGHT - 1) / 2], [0, 0, 1]])


def photograph(seed, degrees=(0, 0, 0), room=ROOM):
    """A room with a white ball somewhere, by a camera that is tilted, panned and rolled."""
    ball = np.random.default_rng(seed).integers(60, 120, 2).tolist()
    turn = LENS @ cv2.Rodrigues(np.radians(degrees))[0] @ np.linalg.inv(LENS)
    crop = np.array([[1, 0, -MARGIN], [0, 1, -MARGIN], [0, 0, 1]])
    return cv2.warpPerspective(cv2.circle(room.copy(), ball, 9, [255] * 3, -1), turn @ crop, (WIDTH, HEIGHT))


def record_of(frames):
    return Scenery.record_of(resize(np.stack(frames), 64), (HEIGHT, WIDTH))


def apart(frame, other):
    return np.abs(resize(frame, HEIGHT)[INSIDE] - resize(other, HEIGHT)[INSIDE].astype(float)).mean()


FIXED = {"shape": [HEIGHT, WIDTH], **record_of([photograph(seed) for seed in range(100, 130)])}
CAMERA = Registration({0: FIXED}, None, 64)


@given(st.integers(0, 99), st.tuples(*[st.floats(-4, 4)] * 3), st.floats(0.7, 1))
def test_a_turn_of_the_camera_is_undone_also_in_dimmer_light(seed, degrees, light):
    assume(np.hypot(*degrees[:2]) > 1.5)
    room = (ROOM * light).astype(np.uint8)
    turned, straight = photograph(seed, degrees, room), photograph(seed, room=room)
    assert apart(CAMERA.restored(turned), straight) < apart(turned, straight) / 4


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: cv2.GaussianBlur(frame, (0, 0), 3),
        lambda frame: frame // 3,
        lambda frame: cv2.rectangle(frame, (10, 10), (70, 70), [128] * 3, -1),
        lambda frame: frame[::-1, ::-1],
        lambda frame: 0 * frame,
        lambda frame: frame[:3, :4],
    ],
    ids=["clean", "blurred", "dark", "covered", "another room", "blank", "tiny"],
)
def test_a_frame_of_a_camera_that_has_not_moved_is_left_alone(change):
    with warnings.catch_warnings(action="error"):
        assert all(CAMERA.restored(one := change(photograph(seed))) is one for seed in range(10))


@pytest.mark.parametrize("across", [-14, 12, 20])
def test_a_thing_with_the_shape_of_its_target_is_not_taken_for_a_move(across):
    def table(ball, block=None):
        frame = cv2.rectangle(
            np.full((HEIGHT, WIDTH, 3), 255, np.uint8), (50, 35), (75, 60), (150, 240, 150), -1
        )
        if block:
            cv2.rectangle(frame, (50 + block, 38), (75 + block, 63), (120, 130, 150), -1)
        return cv2.circle(frame, (ball, 80), 3, (60, 100, 220), -1)

    fixed = {"shape": [HEIGHT, WIDTH], **record_of([table(ball) for ball in range(10, 120, 8)])}
    camera = Registration({0: fixed}, None, 64)
    assert camera.moves_of(np.roll(table(30), across, 1))
    assert not camera.moves_of(table(30, across))


def test_a_move_is_kept_while_it_fits_and_dropped_when_the_camera_is_put_back():
    with pytest.warns(UserWarning, match="camera has moved"):
        moves = CAMERA.moves_of(photograph(0, (4, 0, 0)))
    assert moves and CAMERA.moves_of(photograph(1, (4, 0, 0)), moves) == moves
    assert CAMERA.moves_of(photograph(1, (0, 4, 0)), moves) not in ({}, moves)
    assert CAMERA.moves_of(photograph(1), moves) == {}


def test_a_goal_loses_what_the_moved_camera_cannot_see():
    moves, goal = CAMERA.moves_of(photograph(0, (5, 0, 0))), photograph(0)
    marked = cv2.rectangle(goal.copy(), (40, 0), (80, 5), [255] * 3, -1)
    assert np.array_equal(*(CAMERA.restored(one, others=moves) for one in (marked, goal)))
    assert apart(CAMERA.restored(goal, others=moves), goal) == 0


@pytest.mark.parametrize("moving", [30, 1], ids=["on a wrist", "now and then"])
def test_a_camera_that_moved_in_training_gets_no_scenery(moving):
    turns = np.random.default_rng(0).choice([-5, -3, 3, 5], (30, 3)) * (np.arange(30) < moving)[:, None]
    assert record_of([photograph(seed, turn) for seed, turn in enumerate(turns)]) == {}


def test_of_several_sensors_only_the_camera_that_moved_is_changed():
    tiles = Sensors({"front": [HEIGHT, WIDTH], "side": [HEIGHT, WIDTH]}, {"arm": [[0], [1]]})
    both = Registration({0: FIXED, 1: FIXED}, tiles, 64)
    straight, turned = (
        tiles.frames({"front": photograph(0), "side": photograph(1, turn), "arm": [0.3]})
        for turn in ((0, 0, 0), (4, 0, 0))
    )
    found = both.restored(turned)
    assert apart(*(tiles.pictures(one)["side"] for one in (found, straight))) < 4
    assert all(np.array_equal(found[rest], straight[rest]) for rest in (np.s_[TILE:], np.s_[:, :TILE]))
    goal = tiles.first_camera(photograph(0))
    assert np.array_equal(both.restored(goal, others=both.moves_of(turned)), goal)


@pytest.fixture(scope="module")
def cube():
    """The agent, and two starts by the straight camera and the tilted one, and their goals."""
    agent = TempoAgent.from_pretrained("best/cube", device="cpu")
    (straight, goals), (tilted, _) = (
        starts(2, "tempo/Cube-v0", shift=shift, **agent.env_kwargs) for shift in (None, "camera_tilted")
    )
    return agent, straight, tilted, goals


def test_an_agent_plans_as_before_until_its_camera_is_tilted(cube):
    agent, straight, tilted, goals = cube
    plain = agent.with_settings(register=False)
    assert np.array_equal(agent.plan(straight, goals), plain.plan(straight, goals))
    registered, unregistered = (
        np.array([(one.context[-1] - one.goal_latents).norm() for one in begun])
        for begun in (one.decider.begin(tilted, [((goal,),) for goal in straight]) for one in (agent, plain))
    )
    assert (registered < unregistered / 2).all()
    assert agent.reached(tilted, straight).all() and not plain.reached(tilted, straight).all()
    assert agent.reached(straight, tilted).all() and not agent.reached(tilted, goals).any()


def test_the_steps_to_a_goal_under_a_tilted_camera_are_those_that_the_planner_sees(cube):
    agent, _, tilted, goals = cube
    begun = agent.decider.begin(tilted, [((goal,),) for goal in goals])
    planned = [25 * agent.metric.distance(one.context[-1], one.goal_latents).item() for one in begun]
    assert agent.steps_to_goal(tilted, goals) == pytest.approx(planned, rel=1e-4)


def test_a_knock_in_the_middle_of_an_episode_is_noticed_by_a_controller(cube):
    agent, straight, tilted, goals = cube
    rng = np.random.default_rng(0)

    def drive(frame):
        for _ in range(11):
            controller.step(frame ^ rng.integers(2, size=frame.shape, dtype=np.uint8), goals[0])
            controller.wait()

    with Controller(agent) as controller:
        with warnings.catch_warnings(action="error"):
            drive(straight[0])
        with pytest.warns(UserWarning, match="camera has moved"):
            drive(tilted[0])


@pytest.mark.slow
def test_it_reaches_far_goals_under_a_tilted_camera(cube):
    agent, *_ = cube
    arms = {"registered": agent, "plain": agent.with_settings(register=False)}
    where = {"goal_offset": 75, "skip_solved": True, "split": "train", **agent.env_kwargs}
    success = {
        row["arm"]: row["success"] for row in evaluate(arms, "cube-camera_tilted", windows=10, **where).rows()
    }
    assert success["registered"] >= 70 >= success["plain"] + 20


def test_it_is_off_by_default_and_refused_without_a_scenery(agent):
    assert not agent.settings.register
    with pytest.raises(InputError, match="scenery of a fixed camera"):
        agent.with_settings(register=True)


def test_a_fit_stores_the_scenery_of_a_fixed_camera(agent, dataset, tmp_path):
    TempoAgent.fit(agent.world_model, dataset, steps=1, register=True).save_pretrained(
        folder := tmp_path / "a"
    )
    (frame,), _ = starts(1)
    (slid,), _ = starts(1, shift="camera_shift")
    assert TempoAgent.from_pretrained(folder).decider.registration.moves_of(slid).keys() == {0}
    config = json.loads((folder / "config.json").read_text())
    config["sensors"]["scenery"][0]["picture"] = "AAAA"
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="scenery is damaged"):
        TempoAgent.from_pretrained(folder)
    assert TempoAgent.from_pretrained(folder, register=False).encode(frame).isfinite().all()
