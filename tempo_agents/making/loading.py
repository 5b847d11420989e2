"""From a name or a folder to an agent's parts. A model that comes without F_phi is given one."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from filelock import FileLock, Timeout

from tempo_agents.making import fitting
from tempo_agents.making.episodes import Simulated, opened_for
from tempo_agents.making.schedule import Schedule
from tempo_agents.metric.learner import OFFLINE_STEPS
from tempo_agents.metric.registry import PAPERS, Choice
from tempo_agents.parts import Parts
from tempo_agents.planning.settings import Settings
from tempo_agents.pretrained.sources import read_source
from tempo_agents.pretrained.storage import Stored, read_agent, restore_own, write_agent
from tempo_agents.world_models import WorldModel
from tempo_agents.world_models.checkpoints import MODEL_FOLDER, pack_world_model
from tempo_agents.world_models.protocol import FrozenModel, image_size_of
from tempo_agents.world_models.registry import fits_itself, size_of
from tempo_datasets import Dataset, InputError, Source
from tempo_datasets.files import PathLike, atomic, digest
from tempo_datasets.home import cache_folder
from tempo_datasets.source import source_key
from tempo_envs.registry import BUILT_IN

logger = logging.getLogger(__name__)


def load_parts(
    source: PathLike,
    size: str,
    task: str | None,
    dataset: Source | None,
    world_model: WorldModel | None,
    metric: Choice | None,
    device: torch.device,
    settings: Mapping[str, Any],
) -> tuple[Parts, Settings]:
    stored = read_source(source, size, task, dataset is not None, world_model, metric)
    chosen = stored.settings.changed(**settings)
    restore_own(source, stored, chosen, settings)
    if stored.parts is not None:
        if dataset is not None:
            raise InputError(
                f"{source} has its temporal distance already, so leave out dataset=. "
                "For a new one, use TempoAgent.fit(agent.world_model, dataset)."
            )
        return stored.parts, chosen
    episodes, metric = episodes_for(source, stored, dataset), PAPERS if metric is None else metric
    schedule = Schedule(OFFLINE_STEPS, 0).just_for(chosen)
    fit = partial(
        fitting.fit_parts,
        FrozenModel(stored.world_model, device),
        episodes,
        schedule,
        history=stored.provenance,
    )
    if fits_itself(size_of(stored.world_model)) and isinstance(metric, str):
        # The planner's seed stays out of it, or a sweep over seeds would pay for a fit each time.
        return _cached(stored, episodes, [asdict(schedule), metric], partial(fit, 0, metric)), chosen
    return fit(chosen.seed, metric), chosen


def episodes_for(
    source: PathLike, stored: Stored, dataset: Source | None, task: str | None = None
) -> Dataset | Simulated:
    model, trained_on = stored.world_model, stored.provenance.get("task")
    if dataset is not None:
        return opened_for(model, dataset, task or (trained_on if trained_on in BUILT_IN else None))
    task = task or trained_on
    if not fits_itself(size_of(model)):
        raise InputError(f"{source} holds a world model alone. Run `tempo fit` on it, or pass dataset=.")
    if task is None:
        raise InputError(f"{source} holds a world model alone, of no known task. Pass task= or dataset=.")
    return Simulated(task, image_size_of(model) or 224, model.action_block)


def _cached(stored: Stored, episodes: Dataset | Simulated, wanted: object, fit: Callable[[], Parts]) -> Parts:
    """The first caller fits, and others wait for it. All read the saved copy, so all get one agent."""
    data, task = episodes.describe(), stored.provenance.get("task")
    if task is not None and data.get("task", task) != task:
        raise InputError(f"The data set is of {data['task']}, and the model of {task}. Give data of {task}.")
    schedule = source_key(), fitting.FULL_SIZE_FRAMES, wanted
    folder = (
        cache_folder("agents") / digest([pack_world_model(stored.world_model)[0], task, data, schedule])[:32]
    )
    lock = FileLock(f"{folder}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logger.warning("Waiting for another process, which is fitting F_phi to the same model.")
        lock.acquire()
    try:
        if not folder.exists():
            parts = fit()
            with atomic(folder, overwrite=False, folder=MODEL_FOLDER) as draft:
                write_agent(draft, parts, Settings())
            logger.warning("The agent is kept in %s for later calls.", folder)
    finally:
        lock.release()
    cached = read_agent(folder).parts
    assert cached is not None
    return cached
