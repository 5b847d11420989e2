"""Arms side by side in a GIF, drawn by replaying their actions."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tempo_agents.experiments.conditions import Condition
from tempo_agents.experiments.rollouts import Rollout
from tempo_envs.wrappers.proprioception import frame_of

PANEL, GUTTER, CAPTION, FOOTER = 224, 8, 28, 22
MOST_FRAMES = 50  # for one window
FRAME_MS, PAUSE_MS = 80, 1200
GROUND, INK, REACHED, MISSED = "#e4e6ea", "#222222", "#0a7d32", "#b3261e"
ROUTE = "#0b6bff"
Panel = tuple[np.ndarray, str, str, np.ndarray]  # a frame, its caption and colour, and a route's places


def write_gif(
    path: Path,
    condition: Condition,
    rollouts: Mapping[str, Sequence[Rollout]],
    note: str,
    landmarks: Mapping[str, np.ndarray],
) -> None:
    """`rollouts` holds the same windows for each arm, and they play one after another.

    `landmarks` has, for the arms whose routes are drawn, where each lies as a share of the frame's side.
    """
    images: list[Image.Image] = []
    durations: list[int] = []
    every = -(-condition.settings["budget"] // MOST_FRAMES)
    with gym.make(condition.env_id, **{**condition.keywords, "frame_stride": every}) as env:
        for side_by_side in zip(*rollouts.values(), strict=True):
            scene = list(
                _window_images(env, dict(zip(rollouts, side_by_side, strict=True)), every, note, landmarks)
            )
            images += scene
            durations += [FRAME_MS] * (len(scene) - 1) + [PAUSE_MS]
    images[0].save(path, save_all=True, append_images=images[1:], duration=durations, loop=0)


def _window_images(
    env: gym.Env, rollouts: Mapping[str, Rollout], every: int, note: str, landmarks: Mapping[str, np.ndarray]
) -> Iterator[Image.Image]:
    films = {}
    for arm, rollout in rollouts.items():
        window = rollout["window"]["window"]
        frame, info = env.reset(seed=window)
        films[arm] = [frame_of(frame)] + [
            frame_of(env.step(np.array(action))[0]) for action in rollout["actions"][: rollout["steps"]]
        ]
    longest = max(map(len, films.values())) - 1
    for step in [*range(0, longest, every), longest]:
        no_route = np.zeros((0, 2))
        panels = [(info["goal"], "goal", INK, no_route)]
        for arm, film in films.items():
            last = len(film) - 1
            if step < last:
                ways = [way for since, way in rollouts[arm].get("routes", []) if since <= step]
                panels.append(
                    (film[step], arm, INK, landmarks[arm][ways[-1]] if arm in landmarks else no_route)
                )
            elif rollouts[arm]["success"]:
                panels.append((film[last], f"{arm}: reached in {last}", REACHED, no_route))
            else:
                panels.append((film[last], f"{arm}: not reached", MISSED, no_route))
        yield _compose(panels, f"window {window}, step {step}  |  {note}")


def _compose(panels: Sequence[Panel], footer: str) -> Image.Image:
    image = Image.new("RGB", (GUTTER + (PANEL + GUTTER) * len(panels), CAPTION + PANEL + FOOTER), GROUND)
    pen, large, small = ImageDraw.Draw(image), ImageFont.load_default(16), ImageFont.load_default(12)
    for place, (frame, caption, colour, route) in enumerate(panels):
        left = GUTTER + place * (PANEL + GUTTER)
        image.paste(Image.fromarray(frame).resize((PANEL, PANEL)), (left, CAPTION))
        points = [(left + PANEL * x, CAPTION + PANEL * y) for x, y in route.tolist()]
        pen.line(points, ROUTE, width=2)
        for point in points:
            pen.circle(point, 2, ROUTE)
        font = large if pen.textlength(caption, large) <= PANEL else small
        pen.text((left + PANEL / 2, CAPTION / 2), caption, colour, font, anchor="mm")
    pen.text((GUTTER, CAPTION + PANEL + FOOTER / 2), footer, INK, small, anchor="lm")
    return image.quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
