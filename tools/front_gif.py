"""Draws the README's GIF: the first four evaluation windows across rooms, above those of Push-T."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageSequence

from tempo_agents.cli import run_command
from tempo_agents.experiments.reporting.animation import FRAME_MS, PAUSE_MS

OUT = Path(__file__).parent.parent / "docs/media/demo.gif"
ROWS = (
    "--task tworoom-crossroom --route --skip clamp",
    "--task pusht --offset 75 --best --skip-solved True",
)


def scenes(flags: str) -> Iterator[list[Image.Image]]:
    """The images of each window, which ends with a pause."""
    with tempfile.TemporaryDirectory() as folder:
        run_command(["evaluate", *flags.split(), "--windows", "4", "--out", f"{folder}/run"])
        with Image.open(next(Path(folder).glob("run/*.gif"))) as gif:
            scene = []
            for image in ImageSequence.Iterator(gif):
                scene.append(image.convert("RGB"))
                if image.info["duration"] >= PAUSE_MS:
                    yield scene
                    scene = []


def stacked(rows: list[Image.Image]) -> Image.Image:
    whole = Image.new("RGB", (rows[0].width, rows[0].height * len(rows)))
    for place, row in enumerate(rows):
        whole.paste(row, (0, place * row.height))
    return whole.quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)


if __name__ == "__main__":
    images, durations = list[Image.Image](), list[int]()
    for together in zip(*map(scenes, ROWS), strict=True):
        longest = max(map(len, together))
        images += [stacked([one[min(step, len(one) - 1)] for one in together]) for step in range(longest)]
        durations += [FRAME_MS] * (longest - 1) + [PAUSE_MS]
    images[0].save(OUT, save_all=True, append_images=images[1:], duration=durations, loop=0)
