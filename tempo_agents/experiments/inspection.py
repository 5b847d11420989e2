"""What was understood of a data set, in words and as a contact sheet."""

from pathlib import Path

import numpy as np
from PIL import Image

from tempo_datasets import Dataset
from tempo_datasets.actions import ActionStats, look_absolute
from tempo_datasets.dataset import ACTION, PIXELS
from tempo_datasets.frames import resize
from tempo_datasets.names import in_series

EPISODES, FRAMES, TILE, GAP = 6, 8, 128, 4
BLACK = 4  # of 255
MOST_COLUMNS = 40  # that are named one by one


def describe(data: Dataset, task: str | None) -> list[str]:
    steps, held_out = (data.lengths - 1) * data.frame_stride, len(data.indices("eval"))
    said = [
        f"{data.name} ({data.record.get('format', 'from tempo collect')})",
        f"Task: {task or 'none that we can simulate'}.",
        f"Episodes: {len(data):,}, of which {held_out:,} are held out. "
        f"They have {steps.min():,} to {steps.max():,} steps, and {np.median(steps):g} at the median.",
        f"Rate: {data.fps:g} steps a second." if data.fps else "Rate: not stated.",
    ]
    if data.frame_shape:
        height, width, _ = data.frame_shape
        squeezed = " A model sees them squeezed to a square." * (height != width)
        said.append(
            f"Frames: {data.lengths.sum():,} of {height} x {width} px "
            f"from {data.sources.get(PIXELS) or PIXELS}, at a stride of {data.frame_stride}.{squeezed}"
        )
    else:
        said.append("Frames: none.")
    each = (
        [one.reshape(-1, data.action_dim) for one in data.column(ACTION, range(len(data)))]
        if data.action_dim
        else []
    )
    actions = np.concatenate(each).astype(np.float32) if each else np.zeros((0, 0))
    said.append(f"Actions: {data.sources.get('action') or 'action'}." if actions.size else "Actions: none.")
    said += [
        f"  axis {axis}: from {one.min():.3g} to {one.max():.3g}, "
        f"mean {one.mean():.3g}, spread {one.std():.3g}"
        for axis, one in enumerate(actions.T if actions.size else ())
    ]
    if actions.size and ActionStats.of(actions).discrete:
        said.append("They are a few whole numbers, so they are planned as choices.")
    elif actions.size and not task and "targets_of" not in data.record and look_absolute(each):
        said.append(
            "They look like absolute targets. If a column has the measured position, an agent learns more "
            "easily from offsets: name it as in PATH#action-COLUMN, or to `tempo make --targets-of`."
        )
    left_out = data.unused or (data.widths if PIXELS not in data.sources else ())
    if len(left_out) > MOST_COLUMNS:
        left_out = tuple(in_series(left_out))
    return [*said, *data.notes, f"Left out of training: {', '.join(left_out) or 'nothing'}."]


def write_sheet(data: Dataset, size: int, path: Path) -> list[int]:
    """A row for each of some episodes, first frame to last, at the model's `size`. Returns the black ones."""
    black = []
    episodes = np.unique(np.linspace(0, len(data) - 1, EPISODES, dtype=int)).tolist()
    sheet = Image.new("RGB", (GAP + FRAMES * (TILE + GAP), GAP + len(episodes) * (TILE + GAP)), "grey")
    with data.reading() as read:
        for line, episode in enumerate(episodes):
            brightest = 0
            for column, row in enumerate(
                np.linspace(0, data.lengths[episode] - 1, FRAMES, dtype=int).tolist()
            ):
                seen = Image.fromarray(resize(read(PIXELS, episode, slice(row, row + 1))[0], size))
                brightest = max(brightest, np.asarray(seen).max())
                place = GAP + column * (TILE + GAP), GAP + line * (TILE + GAP)
                sheet.paste(seen.resize((TILE, TILE), Image.Resampling.NEAREST), place)
            black += [episode] * int(brightest <= BLACK)
    sheet.save(path, "PNG")
    return black
