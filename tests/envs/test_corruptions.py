"""The corruptions beyond the paper's, and shifts in combination."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.wrappers import FrameStackObservation, GrayscaleObservation

import tempo_envs
from tempo_datasets import InputError
from tempo_datasets.frames import resize
from tempo_envs import Blur, CameraShift, Delay, GoalDict, Jpeg, Lighting, Noise, Occlusion
from tempo_envs.registry import BUILT_IN, resolve

EVERYWHERE = ["noise", "jpeg", "occlusion", "lighting", "delay"]
OURS = [*EVERYWHERE, "camera_shift"]


def wall(shift=None, **keywords):
    return gym.make("tempo/Wall-v0", shift=shift, **{"image_size": 56, "skip_solved": True, **keywords})


def film(env, window=1, steps=10, action=(-0.3, 0.4)):
    return np.stack([env.reset(seed=window)[0], *(env.step(np.float32(action))[0] for _ in range(steps))])


class Still(gym.Env):
    """One picture for ever, in a window whose index is the seed."""

    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, picture):
        self.picture, self.observation_space = picture, gym.spaces.Box(0, 255, picture.shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        return self.picture.copy(), {"window": seed}

    def step(self, action):
        return self.picture.copy(), 0.0, False, False, {}


def grey(level, height=224, width=224):
    return Still(np.full((height, width, 3), level, np.uint8))


def test_every_task_has_their_ids_and_the_flat_ones_a_camera_shift():
    tasks = [*BUILT_IN.values(), resolve("outside_lab:Puck-v0").task]
    ids = set(tempo_envs.env_ids())
    assert {task.env_id(shift=shift) for task in tasks for shift in EVERYWHERE} <= ids
    flat = [task.name for task in tasks if task.env_id(shift="camera_shift") in ids]
    assert flat == ["TwoRoom", "PushT", "PushObj", "Wall", "WallRandom", "GymPushT"]
    assert np.array_equal(
        film(gym.make("tempo/Wall-jpeg-v0", image_size=56, skip_solved=True)), film(wall("jpeg"))
    )


@pytest.mark.parametrize("task", ["wall", "reacher", "outside_lab:Puck-v0"])
def test_all_shifts_at_once_keep_the_contract(task):
    scenario = resolve(task)
    view = {"image_size": 32, "render_quality": "fast", "goal_offset": 5}
    check_env(env := gym.make(scenario.env_id, shift=scenario.task.shifts, **view))
    clean = gym.make(scenario.env_id, **view)
    (frame, info), (clean_frame, clean_info) = env.reset(seed=2), clean.reset(seed=2)
    assert np.array_equal(info["goal"], clean_info["goal"]) and not np.array_equal(frame, clean_frame)
    assert np.array_equal(env.render(), frame)


def test_a_combination_survives_pickling_and_its_spec():
    env, action = wall(OURS), np.float32([1, 1])
    film(env, steps=3)
    twin = pickle.loads(pickle.dumps(env))
    assert all(data_equivalence(env.step(action), twin.step(action), exact=True) for _ in range(3))
    rebuilt = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert np.array_equal(film(env), film(rebuilt))


@pytest.mark.parametrize("shift", [*OURS, "+".join(OURS)])
def test_a_window_meets_the_same_corruption_whatever_came_before_and_at_any_stride(shift):
    env, clean = wall(shift), film(wall())
    film(env, window=7, steps=3)
    frames = film(env)
    assert not np.array_equal(frames, clean) and np.array_equal(frames, film(wall(shift)))
    assert np.array_equal(film(wall(shift, frame_stride=5)), frames[::5].repeat(5, axis=0)[:11])
    assert np.array_equal(film(wall(shift, severity=0)), clean)


@pytest.mark.parametrize("corruption", [Noise, Occlusion, Lighting, CameraShift])
def test_windows_differ(corruption):
    env = corruption(Still(wall().reset(seed=0)[0]))
    assert len({env.reset(seed=window)[0].tobytes() for window in range(4)}) == 4


@pytest.mark.parametrize("shift", ["occlusion", "lighting", "camera_shift"])
def test_a_small_frame_is_corrupted_as_a_large_one_is(shift):
    def change(size):
        shifted, clean = (resize(film(wall(one, image_size=size), steps=0), 28) for one in (shift, None))
        return shifted.astype(int) - clean

    assert np.corrcoef(change(224).ravel(), change(112).ravel())[0, 1] > 0.8


@pytest.mark.parametrize(("side", "severity", "spread"), [(224, 1, 20), (112, 1, 10), (112, 3, 30)])
def test_noise_is_in_proportion_and_new_at_each_step(side, severity, spread):
    first, second = film(Noise(grey(128, side, side), severity), steps=1) - 128.0
    assert (first.mean(), first.std()) == pytest.approx((0, spread), abs=0.5)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02


def test_a_noisy_goal_holds_still():
    env = Noise(GoalDict(wall()), shift_goal=True)
    first, (later, *_, info) = env.reset(seed=1)[0], env.step(np.float32([1, 1]))
    assert np.array_equal(first["desired_goal"], later["desired_goal"])
    assert np.array_equal(info["goal"], later["desired_goal"])
    assert not np.array_equal(info["goal"], wall().reset(seed=1)[1]["goal"])


@pytest.mark.parametrize("side", [112, 224, 448])
def test_jpegs_blocks_are_a_28th_of_the_side(side):
    ramp = np.linspace(0, 255, side).round().astype(np.uint8)
    env = Jpeg(Still(np.broadcast_to(ramp[None, :, None], (side, side, 3))), 5)
    jumps = np.flatnonzero(np.diff(film(env, steps=0)[0, 0, :, 0].astype(int)) > 10) + 1
    assert len(jumps) > 5 and not (jumps % (side // 28)).any()


def test_jpeg_keeps_colours_and_loses_more_as_it_grows():
    picture = wall(image_size=224).reset(seed=1)[0]
    losses = [np.abs(film(Jpeg(Still(picture), one), steps=0) - 1.0 * picture).mean() for one in (0.3, 1, 5)]
    assert 0 < losses[0] < losses[1] < losses[2]
    red = Still(np.broadcast_to(np.uint8([200, 30, 30]), (48, 64, 3)))
    assert film(Jpeg(red), steps=0)[0, 9, 9].tolist() == pytest.approx([200, 30, 30], abs=8)


@pytest.mark.parametrize(("severity", "patch"), [(1, (10, 20)), (2.5, (25, 50)), (5, (50, 100))])
def test_the_patch_lies_whole_within_the_frame(severity, patch):
    for window in range(5):
        covered = film(Occlusion(grey(0, 50, 100), severity), window, 0)[0, ..., 0] == 128
        assert (covered.any(1).sum(), covered.any(0).sum()) == patch


def test_the_light_spans_one_stop():
    lit = film(Lighting(grey(100)), steps=0)
    assert (lit.min(), lit.max()) == (round(100 * 2**-0.7), round(100 * 2**0.3))


@pytest.mark.parametrize("severity", [1, 3])
def test_the_camera_moves_by_its_share_of_the_side_without_blur(severity):
    (env := grey(0)).picture[100, 100] = 255
    (place,) = np.argwhere(film(CameraShift(env, severity), steps=0)[0, ..., 0])
    assert np.linalg.norm(place - 100) == pytest.approx(0.04 * 224 * severity, abs=0.71)


@pytest.mark.parametrize(("severity", "lag"), [(0.1, 1), (1, 2), (3.5, 7)])
@pytest.mark.parametrize("stride", [1, 2, 5])
def test_a_delay_shows_the_frame_of_so_many_steps_before(severity, lag, stride):
    clean, env = film(wall()), wall("delay", severity=severity, frame_stride=stride)
    assert len({frame.tobytes() for frame in clean}) == 11
    assert np.array_equal(film(env), clean[np.maximum(0, np.arange(11) // stride * stride - lag)])
    assert env.unwrapped.frame_stride == stride


@pytest.mark.parametrize("corruption", [Noise, Jpeg, Occlusion, Lighting, CameraShift, Delay])
def test_they_wrap_grey_stacked_and_dict_observations(corruption):
    def third(env):
        env.reset(seed=1)
        return [env.step(np.float32([-1, 1]))[0] for _ in range(3)][-1]

    for wrap in (GrayscaleObservation, lambda env: FrameStackObservation(env, 2)):
        changed = third(env := corruption(wrap(wall())))
        assert changed in env.observation_space and not np.array_equal(changed, third(wrap(wall())))
    both = third(corruption(GoalDict(wall())))
    assert np.array_equal(both["observation"], third(corruption(wall())))
    assert np.array_equal(both["desired_goal"], wall().reset(seed=1)[1]["goal"])


def test_shifts_combine_in_one_order_however_they_are_given():
    expected = film(Noise(Blur(wall("doubled_actions"))))
    for shift in (["noise", "blur", "doubled_actions"], "doubled_actions+blur+noise"):
        assert np.array_equal(film(wall(shift)), expected)
    assert np.array_equal(film(wall([])), film(wall()))
    assert resolve("wall-crosswall-noise+color_jitter")[1:] == ("crosswall", "colour_jitter+noise")
    both = gym.make("tempo/TwoRoom-v0", shift=["door_moved", "larger_agent"], image_size=32)
    both.reset(seed=0)
    assert sorted(both.unwrapped.factors.values()) == [12, 175]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wall(["blur", "fog"]), "Unknown Wall shift 'fog'"),
        (lambda: wall(["blur", "blur"]), "has a shift twice"),
        (lambda: wall(3), "a name, or a list of names"),
        (
            lambda: wall(["blur", "occlusion"], severity=6),
            "Occlusion's severity must be a number from 0 to 5",
        ),
        (lambda: resolve("reacher-camera_shift"), "Reacher has the shifts blur"),
        (lambda: resolve("wall+blur"), "a dash goes before"),
    ],
)
def test_a_bad_shift_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
