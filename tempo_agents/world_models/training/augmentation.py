"""Random changes to training frames, which teach an encoder to ignore colour and sharpness."""

import math

import torch
from torch import Tensor, nn

COLOUR_NOISE, BLURRED_SHARE = 0.12, 0.6
BLUR_SIDE = 64  # at this size the blur is at most a 3 x 3 box, and at others it is in proportion
AUGMENTATIONS = [  # for the records
    f"a colour matrix: the identity, with uniform noise of up to {COLOUR_NOISE} on each entry",
    f"part of a box blur, 3 px wide at {BLUR_SIDE} px, on {BLURRED_SHARE:.0%} of the frames",
]


def augmentations(hue: float) -> list[str]:
    """What `augmented` does, for the records."""
    return [*AUGMENTATIONS, f"a rotation of the hue, by up to {hue:g} of a turn"] if hue else AUGMENTATIONS


def augmented(frames: Tensor, hue: float = 0.0) -> Tensor:
    """`(..., H, W, 3)` frames as floats to 255, each with a colour matrix and a blur of its own.

    Each frame's hue also turns either way by up to `hue` of a full turn.
    """
    pixels = frames.reshape(-1, *frames.shape[-3:]).float()
    count, side, device = len(pixels), pixels.shape[1], frames.device
    blurred, reach = torch.rand(count) < BLURRED_SHARE, max(1, round(side / BLUR_SIDE))
    share = (blurred * torch.rand(count) * min(1, side / BLUR_SIDE)).to(device)
    box = pixels.new_full((3, 1, 2 * reach + 1, 2 * reach + 1), (2 * reach + 1) ** -2)
    padded = nn.functional.pad(pixels.permute(0, 3, 1, 2), [reach] * 4, "replicate")
    pixels.lerp_(nn.functional.conv2d(padded, box, groups=3).permute(0, 2, 3, 1), share[:, None, None, None])
    colours = torch.eye(3) + COLOUR_NOISE * (2 * torch.rand(count, 3, 3) - 1)
    if hue:
        colours = hue_rotations(hue * (2 * torch.rand(count) - 1)) @ colours
    return (pixels.flatten(1, 2) @ colours.to(device)).clamp_(0, 255).view(frames.shape)


def hue_rotations(turns: Tensor) -> Tensor:
    """`(N, 3, 3)` rotations about the grey axis. A third of a turn takes a row of red to green."""
    towards_next = torch.eye(3).roll(1, dims=1)
    generator = (towards_next - towards_next.T) * (2 * math.pi / math.sqrt(3))
    return torch.linalg.matrix_exp(turns[:, None, None] * generator)
