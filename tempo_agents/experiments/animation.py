"""Arms side by side in a GIF, drawn by replaying their actions."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tempo_agents.experiments.conditions import Condition
from tempo_agents.experiments.rollouts import Rollout

PANEL, GUTTER, CAPTION, FOOTER = 224, 8, 28, 22
MOST_FRAMES = 50  # for one window
FRAME_MS, PAUSE_MS = 80, 1200
GROUND, INK, REACHED, MISSED = "#e4e6ea", "#222222", "#0a7d32", "#b3261e"


def write_gif(path: Path, condition: Condition, rollouts: Mapping[str, Sequence[Rollout]], note: str) -> None:
    """`rollouts` holds the same windows for each arm, and they play one after another."""
    images: list[Image.Image] = []
    durations: list[int] = []
    every = -(-condition.settings["budget"] // MOST_FRAMES)
    with gym.make(condition.env_id, **{**condition.keywords, "frame_stride": every}) as env:
        for side_by_side in zip(*rollouts.values(), strict=True):
            scene = list(_window_images(env, dict(zip(rollouts, side_by_side, strict=True)), every, note))
            images += scene
            durations += [FRAME_MS] * (len(scene) - 1) + [PAUSE_MS]
    images[0].save(path, save_all=True, append_images=images[1:], duration=durations, loop=0)


def _window_images(
    env: gym.Env, rollouts: Mapping[str, Rollout], every: int, note: str
) -> Iterator[Image.Image]:
    films = {}
    for arm, rollout in rollouts.items():
        window = rollout["window"]["window"]
        frame, info = env.reset(seed=window)
        films[arm] = [frame] + [env.step(np.array(action))[0] for action in rollout["actions"]]
    longest = max(map(len, films.values())) - 1
    for step in [*range(0, longest, every), longest]:
        panels = [(info["goal"], "goal", INK)]
        for arm, film in films.items():
            last = len(film) - 1
            if step < last:
                panels.append((film[step], arm, INK))
            elif rollouts[arm]["success"]:
                panels.append((film[last], f"{arm}: reached in {last}", REACHED))
            else:
                panels.append((film[last], f"{arm}: not reached", MISSED))
        yield _compose(panels, f"{note}  |  window {window}, step {step}")


def _compose(panels: Sequence[tuple[np.ndarray, str, str]], footer: str) -> Image.Image:
    image = Image.new("RGB", (GUTTER + (PANEL + GUTTER) * len(panels), CAPTION + PANEL + FOOTER), GROUND)
    pen, large, small = ImageDraw.Draw(image), ImageFont.load_default(16), ImageFont.load_default(12)
    for place, (frame, caption, colour) in enumerate(panels):
        left = GUTTER + place * (PANEL + GUTTER)
        image.paste(Image.fromarray(frame).resize((PANEL, PANEL)), (left, CAPTION))
        pen.text((left + PANEL / 2, CAPTION / 2), caption, colour, large, anchor="mm")
    pen.text((GUTTER, CAPTION + PANEL + FOOTER / 2), footer, INK, small, anchor="lm")
    return image.quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
