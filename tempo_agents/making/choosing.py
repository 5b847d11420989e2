"""The one recipe's settings, from a look at the data and at this machine's speed."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from tempo_agents.making.recipes import AgentRecipe, whole_task_recipe
from tempo_agents.networks import BATCH, WIDTH, Residual
from tempo_agents.prior.flow_examples import noise_for
from tempo_agents.world_models import CompactWorldModel
from tempo_agents.world_models.recipe import Recipe
from tempo_agents.world_models.training.compact import config_for
from tempo_agents.world_models.training.optimisation import without_denormals
from tempo_datasets import Dataset, InputError
from tempo_datasets.dataset import ACTION, PIXELS
from tempo_envs.collection import Collection, record_episode
from tempo_envs.task import Task

BLOCK, SIDE = Recipe.action_block, 64
STEPS_A_SECOND = 18  # for each multiple of BLOCK in a block, which then lasts about a third of a second
# Shares of the time. The rest is for a machine that slows down.
COLLECTING, ENCODER, HEADS, SCORING = 0.15, 0.42, 0.3, 0.1
WANTED_FRAMES, TRIAL_SECONDS = 50_000, 3
LEAST_STEPS, MOST_STEPS = 1000, 60_000
PASSES = 32  # of the encoder over the data; more would learn it by heart
GOING_ON = 0.3  # of a fresh agent's steps
# Seconds, as multiples of the passes that are timed.
ENCODER_STEP, HEADS_STEP = 2.5, 8.0


class Choices(NamedTuple):
    """What is chosen for a data set. It rests on a timing, so a resumed run keeps it."""

    steps: int
    head_steps: int
    side: int
    block: int
    horizon: int
    prior_noise: float
    minutes: int
    reasons: list[str]

    def recipe(self, task: str | None) -> AgentRecipe:
        made = whole_task_recipe(
            task, None, self.steps, self.head_steps, model_image_size=self.side, action_block=self.block
        )
        kappa = self.horizon * self.block
        schedule = replace(made.schedule, kappa=kappa, max_gap=3 * kappa, prior_noise=self.prior_noise)
        return replace(made, schedule=schedule, settings={**made.settings, "horizon": self.horizon})


def choose_collection(task: Task, seconds: float, seed: int) -> Collection:
    """As many episodes as help and fit the time."""
    quality = "light" if task.slow_frames else "default"
    with task.make_simulator(image_size=SIDE, frame_stride=BLOCK, render_quality=quality) as simulator:
        record_episode(simulator, 0)  # the first one also builds a renderer
        began, lengths = time.perf_counter(), list[int]()
        while not lengths or (len(lengths) < 50 and time.perf_counter() - began < TRIAL_SECONDS):
            lengths.append(len(record_episode(simulator, len(lengths)).frames))
    each, frames = (time.perf_counter() - began) / len(lengths), float(np.mean(lengths))
    episodes = max(20, min(math.ceil(WANTED_FRAMES / frames), int(COLLECTING * seconds / each)))
    return Collection(episodes, SIDE, BLOCK, quality, seed=seed)


def choose(data: Dataset, deadline: float, device: torch.device, earlier: Recipe | None = None) -> Choices:
    """For a run that ends at that time of `time.monotonic`, and may go on from an `earlier` training."""
    data.require(PIXELS, ACTION)
    fps = data.fps
    block = BLOCK * max(1, round((fps or 0) / STEPS_A_SECOND))
    block = earlier.action_block if earlier else data.frame_stride * max(1, round(block / data.frame_stride))
    lengths = (data.lengths[data.indices("train")] - 1) * data.frame_stride
    if len(data) < 10 or lengths.max() < 4 * block:
        raise InputError(
            f"{data.name} has {len(data)} episodes, of up to {lengths.max()} steps. It needs at least 10, "
            f"since every tenth is held out, and some of {4 * block} steps or more."
        )
    for _ in data.read(range(len(data))):  # so that the time to decode videos, once, is counted
        pass
    side = SIDE if "sensors" in data.record else min(SIDE, *data.frame_shape[:2])
    recipe = (
        earlier or whole_task_recipe(None, None, 1, 1, model_image_size=side, action_block=block).training
    )
    side = recipe.model_image_size
    encoder, heads = _step_seconds(data, recipe, device)
    seconds, frames = deadline - time.monotonic(), int(data.lengths[data.indices("train")].sum())
    wanted = np.clip([PASSES * frames / (4 * recipe.batch_size), frames], LEAST_STEPS, MOST_STEPS)
    wanted *= GOING_ON if earlier else 1
    steps, head_steps = map(
        _rounded, np.minimum(wanted, [ENCODER * seconds / encoder, HEADS * seconds / heads])
    )
    horizon = int(np.clip(np.median(lengths) // (2 * block), 1, 5))
    noise = noise_for(lengths.sum() / block)
    cut_short = steps < _rounded(wanted[0]) or head_steps < _rounded(wanted[1])
    reasons = [
        f"Frames of {side} px, and blocks of {block} steps" + (f" at {fps:g} Hz." if fps else "."),
        *[f"Goals of {horizon * block} steps are near, for episodes of {np.median(lengths):g}."]
        * (not earlier),
        f"{steps:,} steps on the encoder, and {head_steps * BATCH:,} examples each for the distance, the "
        f"subgoals and the prior, from {frames:,} frames." + " More --minutes would give more." * cut_short,
        f"Noise of {noise:g} on the prior's latents, for {lengths.sum() // block:,} blocks.",
    ]
    minutes = math.ceil((steps * encoder + head_steps * heads) / 60)
    return Choices(steps, head_steps, side, block, horizon, noise, minutes, reasons)


@without_denormals()
def _step_seconds(data: Dataset, recipe: Recipe, device: torch.device) -> tuple[float, float]:
    """Of a step on the encoder, and of one on each of the other parts together."""
    with torch.random.fork_rng(devices=[]):
        model, head = CompactWorldModel(config_for(data, recipe)).to(device), Residual(WIDTH, 1).to(device)
        frames = torch.randint(256, (4 * recipe.batch_size, *[model.image_size] * 2, 3), dtype=torch.uint8)
    return (
        ENCODER_STEP * _seconds(lambda: model.encode(frames.to(device))),
        HEADS_STEP * _seconds(lambda: head(torch.ones(BATCH, WIDTH, device=device))),
    )


def _seconds(forward: Callable[[], torch.Tensor]) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        (loss := forward().square().mean()).backward()
        loss.item()  # waits for a GPU
        times.append(time.perf_counter() - began)
    return float(np.median(times[1:]))


def _rounded(steps: float) -> int:
    """To two figures, and at least 10."""
    return max(10, int(float(f"{steps:.2g}")))
