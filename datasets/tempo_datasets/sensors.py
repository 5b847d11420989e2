"""Several cameras and proprioception as the tiles of one frame, so that all else handles frames alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tempo_datasets.errors import InputError, require_at_most
from tempo_datasets.frames import as_frames, resize

TILE, MOST_CAMERAS = 128, 8
CELLS = 8  # a side of proprioception's tile; each cell is one flat colour, which resizing leaves as it is
LEVELS = 2**16 - 1  # of a value, whose high byte is the cell's red and whose low byte is its green


def tiles_across(cameras: int, proprio: int) -> int:
    """The side of the square of tiles that holds so many cameras and so many further values."""
    return math.ceil(math.sqrt(cameras + bool(proprio)))


@dataclass(frozen=True)
class Sensors:
    """What an observation is made of: each camera's height and width, and each vector's range."""

    cameras: Mapping[str, list[int]]
    proprio: Mapping[str, list[list[float]]]

    def __post_init__(self) -> None:
        require_at_most(MOST_CAMERAS, cameras=len(self.cameras))
        require_at_most(CELLS**2, **{"The number of proprioceptive values": self.values})

    @property
    def values(self) -> int:
        """How many numbers the vectors have in all."""
        return sum(len(low) for low, _ in self.proprio.values())

    @property
    def across(self) -> int:
        """The tiles in a row of the frame."""
        return tiles_across(len(self.cameras), self.values)

    def frames(self, observation: Mapping[str, Any]) -> np.ndarray:
        """One observation or a batch as frames. Entries under other names are ignored."""
        if missing := [name for name in (*self.cameras, *self.proprio) if name not in observation]:
            raise InputError(
                f"The observation lacks {', '.join(missing)}. It has: {', '.join(map(str, observation))}."
            )
        tiles = [resize(as_frames(observation[name], name), TILE) for name in self.cameras]
        if len({tile.shape for tile in tiles}) > 1:
            raise InputError("The cameras of an observation must each have one frame for every env.")
        return self._joined(tiles + ([self._cells(observation, tiles[0].shape[:-3])] if self.proprio else []))

    def first_camera(self, frames: np.ndarray) -> np.ndarray:
        """The frames of an observation of which only the first camera's image is known."""
        return self._joined([resize(frames, TILE)])

    def pictures(self, frames: np.ndarray) -> dict[str, np.ndarray]:
        """Each camera's tile of `(..., H, W, 3)` frames."""
        rows = np.array_split(frames, self.across, -3)
        tiles = [tile for row in rows for tile in np.array_split(row, self.across, -2)]
        return dict(zip(self.cameras, tiles, strict=False))

    def _joined(self, tiles: list[np.ndarray]) -> np.ndarray:
        frames = np.zeros((*tiles[0].shape[:-3], TILE * self.across, TILE * self.across, 3), np.uint8)
        for place, tile in enumerate(tiles):
            top, left = (TILE * one for one in divmod(place, self.across))
            frames[..., top : top + TILE, left : left + TILE, :] = tile
        return frames

    def _cells(self, observation: Mapping[str, Any], batch: tuple[int, ...]) -> np.ndarray:
        shares = []
        for name, (low, high) in self.proprio.items():
            values = as_values(observation[name], name, (*batch, len(low)))
            shares.append((values - low) / np.maximum(np.subtract(high, low), 1e-9))
        levels = np.rint(np.concatenate(shares, -1).clip(0, 1) * LEVELS).astype(int)
        cells = np.zeros((*batch, CELLS**2, 3), np.uint8)
        cells[..., : self.values, :] = np.stack([levels >> 8, levels & 255, np.full_like(levels, 255)], -1)
        return cells.reshape(*batch, CELLS, CELLS, 3).repeat(TILE // CELLS, -3).repeat(TILE // CELLS, -2)


def as_values(value: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """`value`, an array or a tensor, as finite floats of that shape, or else the reason why it is not."""
    values = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if values.dtype.kind not in "buif" or values.size != math.prod(shape) or not np.isfinite(values).all():
        raise InputError(
            f"{name} must be finite numbers of shape {shape}, got {values.dtype} {values.shape}."
        )
    return values.reshape(shape).astype(np.float64)
