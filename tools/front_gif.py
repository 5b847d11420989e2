"""Draws the README's GIF: the first four episodes of gym-pusht, beside those of OGBench's Scene."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageSequence

from tempo_agents.cli import run_command
from tempo_agents.experiments.reporting.animation import FRAME_MS, PAUSE_MS

OUT = Path(__file__).parent.parent / "docs/media/demo.gif"
TASKS = "--task gympusht", "--task ogbenchscene --render-quality light --workers 1"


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


def beside(panels: list[Image.Image]) -> Image.Image:
    whole = Image.new("RGB", (panels[0].width * len(panels), panels[0].height))
    for place, panel in enumerate(panels):
        whole.paste(panel, (place * panel.width, 0))
    return whole.quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)


if __name__ == "__main__":
    images, durations = list[Image.Image](), list[int]()
    for together in zip(*map(scenes, TASKS), strict=True):
        longest = max(map(len, together))
        images += [beside([one[min(step, len(one) - 1)] for one in together]) for step in range(longest)]
        durations += [FRAME_MS] * (longest - 1) + [PAUSE_MS]
    images[0].save(OUT, save_all=True, append_images=images[1:], duration=durations, loop=0)
