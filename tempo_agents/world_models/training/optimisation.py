"""The gradient loop of both trainers, with its checkpoints and its log."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from tempo_agents.board import Board
from tempo_agents.muon import optimisers_for
from tempo_agents.networks import take_step
from tempo_agents.progress import load_progress, save_progress
from tempo_agents.world_models import checkpoints, verdict
from tempo_agents.world_models.protocol import FrozenModel
from tempo_agents.world_models.recipe import ACTIONS, WARMUP_STEPS, BaseRecipe
from tempo_agents.world_models.training import camera
from tempo_agents.world_models.training.augmentation import AUGMENTATIONS
from tempo_agents.world_models.verdict import COLLAPSED_SPREAD
from tempo_datasets import Dataset, InputError
from tempo_datasets.files import atomic, copy_folder

logger = logging.getLogger(__name__)
CHECKPOINT_EVERY, LOG_EVERY = 250, 25
UNSETTLED_SHARE = 0.2  # of the steps


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    trained: nn.Module
    losses: Callable[[int, np.random.Generator], tuple[dict[str, Tensor], Tensor]]  # and the latents
    matrices: Sequence[Tensor] = ()  # the weights that Muon trains, in place of AdamW


@contextmanager
def without_denormals() -> Iterator[None]:
    """A sharp softmax is full of denormal floats, on which a CPU is many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@without_denormals()
def optimise(model: nn.Module, stage: Stage, recipe: BaseRecipe, work: Path, writes: bool = True) -> None:
    """Of several processes, one `writes`."""
    checkpoint = work / f"{stage.name}.pt"
    optimisers = optimisers_for(stage.trained, stage.matrices, weight_decay=recipe.weight_decay)
    first, warned = 0, False
    if progress := load_progress(checkpoint):
        first = progress["step"]
        model.load_state_dict(progress["model"])
        for name, optimiser in optimisers.items():
            optimiser.load_state_dict(progress[name])
        logger.info("Resuming from step %d of the %s stage.", first, stage.name)

    hidden = None if writes else True
    steps = tqdm(
        range(first, stage.steps), stage.name, stage.steps, initial=first, unit="step", disable=hidden
    )
    with Board(work / "tensorboard" / stage.name, purge_step=first) if writes else nullcontext() as board:
        for step in steps:
            # A stream for each step makes a resumed run equal to an unbroken one.
            rng = np.random.default_rng([recipe.seed, step])
            torch.manual_seed(int(rng.integers(2**63)))
            terms, latents = stage.losses(step, rng)
            if not terms["total"].isfinite():
                raise InputError(f"The loss stopped being finite at step {step}. Lower the learning rate.")
            for optimiser in optimisers.values():
                optimiser.param_groups[0]["lr"] = recipe.rate_at(step, stage.steps)
            take_step(stage.trained, terms["total"], *optimisers.values())

            if board and step % LOG_EVERY == 0:
                spread = spread_of(latents)
                board.add_scalar("latent/spread", spread, step)
                for name, value in terms.items():
                    board.add_scalar(f"loss/{name}", value.item(), step)
                steps.set_postfix(loss=terms["total"].item(), refresh=False)
                warned = warned or (step >= WARMUP_STEPS and warn_if_collapsed(spread, step))
            if board and ((step + 1) % CHECKPOINT_EVERY == 0 or step + 1 == stage.steps):
                board.flush()
                states = {name: one.state_dict() for name, one in {"model": model, **optimisers}.items()}
                save_progress(checkpoint, {"step": step + 1, **states})


def settle_batch_norms(model: nn.Module, step: int, steps: int) -> None:
    """Switch to running statistics once training is under way, for batches that each show one scene.

    Such a batch's own statistics subtract its scene from the latent, which a deployed model cannot do.
    """
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.train(step < UNSETTLED_SHARE * steps)


def write_trained(
    model: Any, data: Dataset, train: Mapping[str, Any], out: Path, work: Path, overwrite: bool
) -> None:
    """Judge the model on held-out episodes, say the verdict, and write the folder."""
    frozen = FrozenModel(model, model.action_mean.device)
    held_out = verdict.Sample.read(frozen, data, data.indices("eval"), verdict.frames_for(frozen))
    if found := verdict.judge_model(frozen, held_out):
        found["unit_spread"] = "objective" in train
    logger.info("\n".join(verdict.lines(found)))
    train = dict(train)
    if train.get("augment"):
        train["augmentations"] = camera.CHANGES if train["objective"] == ACTIONS else AUGMENTATIONS
    if train.get("recolour") and train["objective"] == ACTIONS:
        train["augmentations"] = [*train.get("augmentations", ()), camera.RECOLOURING]
    history = {"task": data.record.get("task"), "train": train, "verdict": found}
    record, tensors = checkpoints.pack_world_model(model)
    with atomic(out, overwrite=overwrite, folder=checkpoints.MODEL_FOLDER, work=work) as draft:
        checkpoints.write_folder(draft, {"world_model": record, "provenance": history}, tensors)
        copy_folder(work / "tensorboard", draft / "tensorboard")


def spread_of(latents: Tensor) -> float:
    return latents.detach().flatten(0, -2).std(0).mean().item()


def warn_if_collapsed(spread: float, step: int) -> bool:
    if spread < COLLAPSED_SPREAD:
        logger.warning(
            "The latent has collapsed at step %d: its spread is %.2g, and should be near 1. "
            "Check that the frames differ, or lower the learning rate.",
            step,
            spread,
        )
    return spread < COLLAPSED_SPREAD
