import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tempo_agents.adaptation.corrections import CORRECTIONS, Correction
from tempo_datasets.frames import resize

from helpers import starts

PUSHT = "tempo/PushT-v0"
MENDS = {"occlusion": "inpainting", "lighting": "flat_field", "camera_shift": "registration"}


@pytest.fixture(scope="module")
def scene():
    """Clean first frames, and the background of their goals."""
    frames, goals = (torch.from_numpy(resize(one, 32)) for one in starts(16, PUSHT, image_size=224))
    return frames, goals.median(0).values


def difference(frames, others):
    return (frames.float() - others).abs().mean((1, 2, 3)).median()


@pytest.mark.parametrize("shift", [*MENDS, list(MENDS)], ids=str)
def test_corrections_bring_shifted_frames_back_to_the_clean_ones(scene, shift):
    clean, background = scene
    shifted = torch.from_numpy(starts(16, PUSHT, image_size=224, shift=shift)[0])
    names = (MENDS[shift],) if isinstance(shift, str) else tuple(CORRECTIONS)
    before, after = (difference(Correction(background, one)(shifted), clean) for one in ((), names))
    assert after < before / 4


def test_clean_frames_stay_as_they_are(scene):
    clean, background = scene
    assert difference(Correction(background, tuple(CORRECTIONS))(clean), clean) < 0.2


@pytest.mark.parametrize(("down", "across"), [(0, 5), (-4, 0), (3, -6)])
def test_registration_tells_down_from_across_in_a_frame_that_is_not_square(down, across):
    blocks = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)
    background = torch.from_numpy(blocks.repeat(4, 0).repeat(4, 1))
    slid = background.roll((down, across), (0, 1))[None]
    assert difference(Correction(background, ("registration",))(slid), background) < 0.5


@given(
    st.tuples(st.integers(2, 9), st.integers(2, 9)).flatmap(lambda sides: arrays(np.uint8, (2, *sides, 3)))
)
def test_any_frame_fits_any_background_and_a_background_fits_itself(pair):
    background, frame = pair.astype(np.float32)
    for correct in CORRECTIONS.values():
        found = correct(frame, background)
        assert found.shape == frame.shape and np.isfinite(found).all()
    for name in ("inpainting", "flat_field"):
        assert np.allclose(CORRECTIONS[name](background, background), background, atol=0.01)
