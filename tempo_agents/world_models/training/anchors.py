"""Anchors: numbers that plain statistics read off a frame, and that a latent is trained to begin with.

Predicting latents and actions lets an encoder ignore whatever seldom moves, such as a cube that is small.
"""

import warnings
from typing import NamedTuple, Self

import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn

from tempo_datasets.errors import InputError

SAMPLE_FRAMES, CHUNK = 4000, 500
COLOURS, PALETTE_ROUNDS, OUTLIERS = 3, 15, 0.005  # the first colour is the commonest, and has no spot
MOVED = 40  # how far from its median a pixel's colour must be, of 255
DARK = 32  # added to a brightness, so that noise in a dark pixel is no hue
SPOT_SIDE, RAREST, SHARPNESS = 5, 1e-3, 8
VISIBLE = 0.75  # a spot's strength, at least, as a share of its median
SLOW_FEATURES, COMPONENTS, POOLED_SIDE = 6, 64, 32
LEVEL, TINY = 8, 1e-6


class Anchors(NamedTuple):
    """Each frame's standardised anchors, and which of them it shows."""

    values: Tensor  # (N, K)
    shown: Tensor

    @classmethod
    def of(cls, frames: Tensor, starts: Tensor, nexts: Tensor) -> Self:
        """For `(N, S, S, 3)` frames, of which the rows `nexts` come one block after the rows `starts`."""
        sample = frames[:: -(-len(frames) // SAMPLE_FRAMES)]
        places, visible = spots(frames, sample)
        slow = slow_features(frames, sample, starts, nexts)
        values = torch.cat([places.flatten(1), slow], 1)
        shown = torch.cat([visible.repeat_interleave(2, 1), torch.ones_like(slow, dtype=torch.bool)], 1)
        count = shown.sum(0).clamp(min=1)
        values = (values - (values * shown).sum(0) / count) * shown
        return cls(values / ((values.square().sum(0) / count).sqrt() + TINY), shown)

    def error(self, latents: Tensor, rows: Tensor) -> Tensor:
        """How far the first coordinates of those rows' latents are from their anchors."""
        values, shown = (one[rows].to(latents.device) for one in self)
        errors = nn.functional.smooth_l1_loss(
            latents[..., : values.shape[-1]], values, reduction="none", beta=0.1
        )
        return (errors * shown).mean()


def spots(frames: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
    """For each moving colour, the `(N, C, 2)` place where it is least usual, and whether it is there at all.

    A loose thing visits each pixel seldom, which tells it from a fixture of the same colour.
    """
    table = _colour_table(_palette(sample))
    usual = torch.stack([_masks(part, table).sum(0) for part in sample.split(CHUNK)]).sum(0) / len(sample)
    surprise, axis = -(usual + RAREST).log().clamp(max=0), torch.linspace(-1, 1, frames.shape[1])
    grid, places, strengths = torch.cartesian_prod(axis, axis), [], []
    for part in frames.split(CHUNK):
        maps = nn.functional.avg_pool2d(_masks(part, table) * surprise, SPOT_SIDE, 1, SPOT_SIDE // 2)
        strengths.append(maps.amax((2, 3)))
        weights = (maps.flatten(2) / (strengths[-1][..., None] + TINY)) ** SHARPNESS
        places.append(weights @ grid / (weights.sum(2, keepdim=True) + TINY))
    strength = torch.cat(strengths)
    return torch.cat(places), strength > VISIBLE * strength.median(0).values


def slow_features(frames: Tensor, sample: Tensor, starts: Tensor, nexts: Tensor) -> Tensor:
    """Linear slow feature analysis: the mixes of principal components that change least in a block."""
    pooled = _pooled(sample)
    centre = pooled.mean(0)
    _, sizes, axes = torch.pca_lowrank(pooled, min(COMPONENTS, *pooled.shape))
    whitening = (axes / sizes)[:, sizes > 1e-3 * sizes[0]]
    components = torch.cat([(_pooled(part) - centre) @ whitening for part in frames.split(CHUNK)])
    changes = components[nexts] - components[starts]
    return components @ torch.linalg.eigh(changes.T @ changes).eigenvectors[:, :SLOW_FEATURES]


def _pooled(frames: Tensor) -> Tensor:
    side = min(POOLED_SIDE, frames.shape[1])
    return nn.functional.adaptive_avg_pool2d(frames.permute(0, 3, 1, 2).float(), side).flatten(1)


def _chroma(pixels: Tensor) -> Tensor:
    brightness = pixels.float().mean(-1, keepdim=True)
    return (pixels - brightness) / (brightness + DARK)


def _palette(sample: Tensor) -> Tensor:
    """The k-means of the moving pixels' chromas, started far apart so that a rare colour gets a centre."""
    median = sample.median(0).values.float()
    moving = torch.cat([part[(part - median).norm(dim=-1) > MOVED] for part in sample.split(CHUNK)])
    if not len(moving):
        raise InputError("Nothing moves in these frames, so they have no anchors. Set anchor_weight to 0.")
    chromas = _chroma(moving)
    centres = chromas.median(0, keepdim=True).values
    for _ in range(COLOURS - 1):
        far = torch.cdist(chromas, centres).amin(1).argsort()[int((1 - OUTLIERS) * len(chromas))]
        centres = torch.cat([centres, chromas[far, None]])
    with warnings.catch_warnings(action="ignore"):  # of an empty cluster, which keeps its centre
        return torch.from_numpy(kmeans2(chromas.numpy(), centres.numpy(), PALETTE_ROUNDS, minit="matrix")[0])


def _colour_table(palette: Tensor) -> Tensor:
    """The nearest centre to each coarse RGB colour. Looking pixels up is far faster than measuring each."""
    levels = torch.arange(LEVEL // 2, 256, LEVEL)
    nearest = torch.cdist(_chroma(torch.cartesian_prod(levels, levels, levels)), palette).argmin(1)
    return nearest.view(3 * [len(levels)])


def _masks(frames: Tensor, table: Tensor) -> Tensor:
    """`(N, C, S, S)`: 1 where a pixel has each colour but the commonest."""
    nearest = table[(frames // LEVEL).int().unbind(-1)]
    return (nearest[:, None] == torch.arange(1, COLOURS)[:, None, None]).float()
