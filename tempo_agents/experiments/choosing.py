"""Choosing a recipe from a look at the data and at this machine's speed."""

import math
import time
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from tempo_agents.experiments.fit import Schedule
from tempo_agents.world_models import CompactConfig, CompactWorldModel
from tempo_agents.world_models.recipe import Recipe
from tempo_agents.world_models.training.compact import config_for
from tempo_agents.world_models.training.optimisation import without_denormals
from tempo_datasets import Dataset, InputError
from tempo_datasets.dataset import ACTION, PIXELS
from tempo_datasets.fingerprint import sample_frames
from tempo_envs.collection import Collection, record_episode
from tempo_envs.task import Task

BLOCK, SIDES = CompactConfig.action_block, (32, 64)
MOVES = 25  # of 255: a pixel that is this far from its median shows something that moves
SMALL, CLUTTERED = 0.01, 0.15  # shares of a frame's pixels that move
# Shares of the time. The rest is for reading and scoring, and for a machine that slows down.
COLLECTING, TRAINING, ROLLOUTS, FITTING, SCORING = 0.15, 0.4, 0.06, 0.12, 0.1
WANTED_FRAMES, TRIAL_SECONDS = 50_000, 3
LEAST_STEPS, MOST_STEPS = 1000, 20_000  # between them, a step for each frame
# Seconds, as shares of a training step of the default recipe, whose own time is measured.
ROLLOUT_STEP, FIT_STEP = 0.4, 1.5


@dataclass(frozen=True)
class Choices:
    """How an agent will be made, and the reasons in words."""

    recipe: Recipe
    schedule: Schedule
    horizon: int
    minutes: int
    reasons: list[str]

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def of(cls, plain: dict[str, Any]) -> "Choices":
        return cls(
            **{**plain, "recipe": Recipe(**plain["recipe"]), "schedule": Schedule(**plain["schedule"])}
        )


def choose_collection(task: Task, seconds: float, seed: int) -> tuple[Collection, float]:
    """As many episodes as help and fit the time, and the seconds that one step of the env takes."""
    quality = "light" if task.slow_frames else "default"
    with task.make_simulator(image_size=SIDES[1], frame_stride=BLOCK, render_quality=quality) as simulator:
        record_episode(simulator, 0)  # the first one also builds a renderer
        began, lengths = time.perf_counter(), list[int]()
        while len(lengths) < 3 or (len(lengths) < 50 and time.perf_counter() - began < TRIAL_SECONDS):
            lengths.append(len(record_episode(simulator, len(lengths)).frames))
    each, frames = (time.perf_counter() - began) / len(lengths), float(np.mean(lengths))
    episodes = max(20, min(math.ceil(WANTED_FRAMES / frames), int(COLLECTING * seconds / each)))
    return Collection(episodes, SIDES[1], BLOCK, quality, seed=seed), each / (frames * BLOCK)


def choose(data: Dataset, seconds: float, seed: int, device: torch.device) -> Choices:
    data.require(PIXELS, ACTION)
    steps = (data.lengths[data.indices("train")] - 1) * data.frame_stride
    if len(data) < 10 or steps.max() < 3 * BLOCK:
        raise InputError(
            f"{data.name} has {len(data)} episodes, of up to {steps.max()} steps. It needs at least 10, "
            f"since every tenth is held out, and some of {3 * BLOCK} steps or more."
        )
    recipe, seen = _look(data)
    frames = int(data.lengths[data.indices("train")].sum())
    recipe, usual = replace(recipe, seed=seed), _step_seconds(CompactConfig(2), Recipe(), device)
    each = _step_seconds(config_for(data, recipe), recipe, device)
    wanted = int(np.clip(frames, LEAST_STEPS, MOST_STEPS))
    joint = _rounded(min(wanted, TRAINING * seconds / each))
    rollouts = _rounded(min(wanted, ROLLOUTS * seconds / (ROLLOUT_STEP * usual))) * bool(
        steps.max() >= 5 * BLOCK
    )
    fitting = _rounded(min(Schedule.offline_steps, wanted, FITTING * seconds / (FIT_STEP * usual)))
    horizon = int(np.clip(np.median(steps) // (2 * BLOCK), 1, 5))
    kappa = horizon * BLOCK
    took = joint * each + (rollouts * ROLLOUT_STEP + fitting * FIT_STEP) * usual
    return Choices(
        replace(recipe, steps=joint, rollout_steps=rollouts),
        Schedule(offline_steps=fitting, online_rounds=0, kappa=kappa, max_gap=3 * kappa),
        horizon,
        math.ceil(took / 60),
        [
            seen,
            f"{joint:,} training steps and {rollouts:,} on rollouts, for {frames:,} frames at {each:.2g} s a "
            f"step{'' if joint >= _rounded(wanted) else f'; with more --minutes it would be {wanted:,}'}.",
            f"Plans and goals of {kappa} steps, for episodes of {np.median(steps):g} at the median.",
            f"{fitting:,} steps on the distance and on the decoder, and twice that on the action prior.",
        ],
    )


def _look(data: Dataset) -> tuple[Recipe, str]:
    """A recipe for how much of the frames moves, and the reason."""
    config = config_for(data, Recipe())
    side = min(SIDES[1], min(data.frame_shape[:2]) // (across := config.image_size // SIDES[0]))
    frames = sample_frames(data, side * across)[:, :side, :side]  # of the first camera
    moving = float((np.abs(frames - np.median(frames, axis=0)).max(-1) > MOVES).mean())
    plain = Recipe(sigreg_weight=0.12, predictor_width=256, model_image_size=min(side, SIDES[0]))
    found = f"{moving:.1%} of a frame moves"
    if moving > CLUTTERED or config.cameras > 1:
        recipe = replace(plain, objective="lewm-idm", encoder="deep", model_image_size=side, augment=True)
        recipe = replace(recipe, sigreg_weight=0.03, batch_size=48)
        return recipe, f"lewm-idm at {side} px, with augmentation: {found}, so actions must say what matters."
    if moving < SMALL:
        recipe = replace(plain, model_image_size=side, subtract_scenery=True, keypoint_noise=0.01)
        return recipe, f"lewm at {side} px, less the still scenery: only {found}."
    return plain, f"lewm at {plain.model_image_size} px: {found}, which is large enough to see."


@without_denormals()
def _step_seconds(config: CompactConfig, recipe: Recipe, device: torch.device) -> float:
    """The encoder's passes are timed, and the rest of a step takes about half as long again."""
    with torch.random.fork_rng(devices=[]):
        model, clips = (
            CompactWorldModel(config).to(device),
            recipe.batch_size * (4 + bool(recipe.action_head)),
        )
        frames = torch.randint(256, (clips, config.image_size, config.image_size, 3), dtype=torch.uint8)
    times = []
    for _ in range(5):
        began = time.perf_counter()
        (loss := model.encode(frames.to(device)).square().mean()).backward()
        loss.item()  # waits for a GPU
        times.append(time.perf_counter() - began)
    return 1.5 * float(np.median(times[1:]))


def _rounded(steps: float) -> int:
    """To two figures, and at least 10."""
    return max(10, int(float(f"{steps:.2g}")))
