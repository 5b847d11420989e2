"""`resize` and `Sensors.frames` as tensor operations, since a graph can hold neither OpenCV nor NumPy."""

import torch
from torch import Tensor, nn

from tempo_datasets.sensors import CELLS, LEVELS, TILE, Sensors


def resized(frames: Tensor, size: int) -> Tensor:
    """`(N, H, W, 3)` frames, area-averaged to a square and rounded as OpenCV does it, as floats."""
    rows, columns = (torch.arange(side).float() for side in frames.shape[1:3])
    height, width = rows.max() + 1, columns.max() + 1  # as tensors, so that they stay open in the graph
    grows = torch.minimum(height, width) < size
    planes = _weights(rows, height, size, grows) @ frames.float().permute(0, 3, 1, 2)
    means = (planes @ _weights(columns, width, size, grows).T).permute(0, 2, 3, 1) / (height * width)
    halved = (height == 2 * size) & (width == 2 * size)  # only then are ties rounded up
    return torch.where(halved, (means + 0.5).floor(), means.round())


def _weights(pixels: Tensor, side: Tensor, size: int, grows: Tensor) -> Tensor:
    """`(size, side)` whole numbers, with `side` in each row: how much of each old pixel a new one covers."""
    start = torch.arange(size).float()[:, None] * side
    covered = torch.minimum(start + side, (pixels + 1) * size) - torch.maximum(start, pixels * size)
    # If either side grows, OpenCV mixes just two pixels on both.
    first = (start / size).floor()
    second = (start + side - (first + 1) * size).clamp(min=0)
    second = second - (second / side).floor() * side
    mixed = (pixels == first) * (side - second) + (pixels == torch.minimum(first + 1, side - 1)) * second
    return torch.where(grows, mixed, covered.clamp(min=0))


def model_frames(cameras: list[Tensor], vectors: list[Tensor], tiles: Sensors | None, size: int) -> Tensor:
    """What the encoder reads, from `(N, H, W, 3)` frames and one observation's vectors. The rest is black."""
    if tiles is None:
        return resized(cameras[0], size)
    across, side = tiles.across, size // tiles.across
    found = [resized(resized(camera, TILE), side) for camera in cameras]
    if vectors:
        low, high = (
            torch.tensor([end for span in tiles.proprio.values() for end in span[which]], dtype=torch.float64)
            for which in (0, 1)
        )
        shares = (torch.cat(vectors).double() - low) / (high - low).clamp(min=1e-9)
        levels = (shares * LEVELS).round().float().clamp(0, LEVELS)
        red = (levels / 256).floor()
        cells = torch.stack([red, levels - 256 * red, torch.full_like(red, 255)], 1)
        cells = nn.functional.pad(cells, (0, 0, 0, CELLS**2 - tiles.values)).reshape(CELLS, 1, CELLS, 1, 3)
        found.append(cells.expand(-1, side // CELLS, -1, side // CELLS, -1).reshape(1, side, side, 3))
    found += [torch.zeros_like(found[0])] * (across**2 - len(found))
    return torch.cat([torch.cat(found[row : row + across], 2) for row in range(0, across**2, across)], 1)
