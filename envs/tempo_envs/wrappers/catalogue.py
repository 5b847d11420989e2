"""The corruptions by name."""

from tempo_envs.wrappers.camera import CameraShift, Lighting, Occlusion
from tempo_envs.wrappers.corruptions import Blur, ColourJitter, Corruption
from tempo_envs.wrappers.delay import Delay
from tempo_envs.wrappers.sensor import Jpeg, Noise

# In the order in which they are applied when combined, which is from the scene to the stored frame.
CORRUPTIONS: dict[str, type[Corruption]] = {
    "delay": Delay,
    "lighting": Lighting,
    "camera_shift": CameraShift,
    "occlusion": Occlusion,
    "blur": Blur,
    "colour_jitter": ColourJitter,
    "noise": Noise,
    "jpeg": Jpeg,
}
PAPERS = ("blur", "colour_jitter")
OURS = ("noise", "jpeg", "occlusion", "lighting", "delay")
PLANAR = ("camera_shift",)  # moving the picture is moving the camera only where the scene is flat
