"""Training a full-size world model (appendices A and D), in one process or under torchrun."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tempo_agents.devices import pick_device
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.compact.model import CompactConfig
from tempo_agents.world_models.full.model import FullConfig, FullWorldModel
from tempo_agents.world_models.recipe import FullRecipe
from tempo_agents.world_models.training.augmentation import augmented
from tempo_agents.world_models.training.objectives import Objective, action_error
from tempo_agents.world_models.training.optimisation import Stage, optimise, settle_batch_norms, write_trained
from tempo_agents.world_models.training.processes import Processes, joined
from tempo_datasets import Source, open_dataset
from tempo_datasets.actions import ActionStats
from tempo_datasets.files import PathLike, require_free
from tempo_datasets.streaming import Clips, ClipStream

SIGREG_PROJECTIONS = 1024


class WholeBatchLoss(nn.Module):
    """Each process encodes its share of the frames, which is 99% of the work, and does the rest for all.

    So the regularisers, the batch norms and dropout are those of one process with the whole batch.
    """

    def __init__(self, model: FullWorldModel, recipe: FullRecipe, processes: Processes) -> None:
        super().__init__()
        self.model, self.recipe, self.processes = model, recipe, processes
        self.objective = Objective(recipe, SIGREG_PROJECTIONS)

    def forward(self, frames: Tensor, blocks: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        model, gathered = self.model, self.processes.gathered
        frames, blocks = augmented(frames) if self.recipe.augment else frames, gathered(blocks)
        with torch.autocast("cuda", torch.bfloat16, enabled=frames.is_cuda):
            features = gathered(model.features(frames.flatten(0, 1)))
            latents = model.projector(features).unflatten(0, (-1, frames.shape[1])).float()
            predicted = model.predict(latents[:, :-1], model.embed(blocks)).float()
        further = {"action": action_error(model, latents, blocks)} if self.recipe.action_head else {}
        return self.objective(
            latents, nn.functional.mse_loss(predicted, latents[:, 1:]), **further
        ), latents.detach()


def train_full_size(
    dataset: Source,
    out: PathLike,
    recipe: FullRecipe | None = None,
    *,
    architecture: Mapping[str, Any] | None = None,
    device: str = "auto",
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> FullWorldModel:
    """Train on the train split and write a model folder. The same call resumes a killed run.

    Args:
        architecture: Fields of `FullConfig` that depart from the paper's.
    """
    out, recipe, on = Path(out), recipe or FullRecipe(), pick_device(device)
    require_free(out, overwrite, MODEL_FOLDER)
    file = open_dataset(dataset)
    actions = ActionStats.of(file.actions(file.indices("train")))
    size = FullConfig.image_size if recipe.encoder == "vit" else CompactConfig.image_size
    sizes: dict[str, Any] = {"encoder": recipe.encoder, "image_size": size, "action_head": recipe.action_head}
    config = FullConfig(len(actions.mean), **{**sizes, **(architecture or {})})
    stream = ClipStream(
        file,
        recipe.batch_size,
        config.image_size,
        config.context_length,
        config.action_block,
        recipe.seed,
        round(recipe.pool_gib * 2**30),
        recipe.single_scene_batches,
    )
    steps = recipe.steps or max(1, recipe.epochs * stream.clips // recipe.batch_size)
    record = {"data": file.describe(), "episodes": len(file.indices("train")), **asdict(recipe)}
    record |= {"steps": steps, "loss_weights": recipe.loss_weights}

    with (
        joined(on) as processes,
        processes.work_folder(out, {**record, **asdict(config)}) as work,
        torch.random.fork_rng(devices=[processes.device] if on.type == "cuda" else []),
    ):
        torch.manual_seed(recipe.seed)
        model = FullWorldModel(config)
        model.set_scaler(actions.mean, actions.std)
        optimise(model, _stage(model, stream, recipe, steps, processes), recipe, work, processes.rank == 0)
        if processes.rank == 0:
            write_trained(model, file, {**record, **(provenance or {})}, out, work, overwrite)
    return model.eval()


def _stage(
    model: FullWorldModel, stream: ClipStream, recipe: FullRecipe, steps: int, processes: Processes
) -> Stage:
    loss: nn.Module = WholeBatchLoss(model, recipe, processes).to(processes.device)
    if processes.count > 1:
        loss = nn.parallel.DistributedDataParallel(loss, broadcast_buffers=False)
    batches: Iterator[Clips] | None = None

    def losses(step: int, _: np.random.Generator) -> tuple[dict[str, Tensor], Tensor]:
        nonlocal batches
        if recipe.single_scene_batches:
            settle_batch_norms(model, step, steps)
        batches = batches or stream.batches(step, processes.rank, processes.count)
        return loss(*(torch.from_numpy(part).to(processes.device) for part in next(batches)))

    return Stage("joint", steps, model, losses)
