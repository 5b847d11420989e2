"""What a model's name or path stands for: shipped weights, published ones, our folder or another's."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from tempo_agents.making.recipes import RECIPES
from tempo_agents.metric.registry import Choice
from tempo_agents.planning.settings import Settings
from tempo_agents.pretrained.names import BEST, DISTILLED, MAKEABLE, locate
from tempo_agents.pretrained.published import PUBLISHED, download
from tempo_agents.pretrained.storage import Stored, read_agent
from tempo_agents.world_models import FullWorldModel, WorldModel, checkpoints
from tempo_agents.world_models.full import swm_checkpoint
from tempo_agents.world_models.registry import KINDS, size_of
from tempo_datasets.errors import InputError, require_choice
from tempo_datasets.files import PathLike, file_digest, read_record
from tempo_envs.registry import resolve

logger = logging.getLogger(__name__)
SCALER_FILE = "action-stats.json"


def read_source(
    source: PathLike,
    size: str,
    task: str | None,
    has_dataset: bool,
    world_model: WorldModel | None = None,
    metric: Choice | None = None,
) -> Stored:
    """`size` chooses between a name's two models. A path needs none."""
    require_choice("size", size, ["compact", "full"])
    path = download(str(source)) if size == "full" and source in PUBLISHED else locate(source, size)
    if not is_foreign(path):
        stored = read_agent(path, world_model, metric)
        if source in BEST:
            stored = _as_best(str(source), stored, world_model is None)
    elif world_model is None:
        stored = _read_foreign(swm_checkpoint.find_weights(path), task, has_dataset)
    else:
        raise InputError(f"{source} is a world model itself, so leave out world_model=.")
    if size == "full" and (found := size_of(stored.world_model)) != size:
        raise InputError(f"{source} holds a {found} model, not a full-size one. Leave out the size.")
    trained_on = stored.provenance.get("task")
    if task is not None and trained_on not in (None, resolve(task).task.name):
        raise InputError(f"{source} was trained on {trained_on}, not on {task}. Set the task to match.")
    return stored


def _as_best(name: str, stored: Stored, with_model: bool) -> Stored:
    stored = stored._replace(settings=stored.settings.changed(**RECIPES[name].settings))
    if not (RECIPES[name].ships_as and RECIPES[name].distillation and with_model):
        return stored
    model, changes, *_ = read_agent(DISTILLED / name.split("/")[1])
    history = {**stored.provenance, **changes}
    parts = stored.parts and replace(stored.parts, world_model=model, provenance=history)
    return stored._replace(world_model=model, provenance=history, parts=parts)


def size_at(source: str | None, size: str) -> str:
    """For a path, the size of the model there, without loading it. Otherwise `size`."""
    if not source or source in MAKEABLE or size != "compact" or not (path := Path(source)).exists():
        return size
    if is_foreign(path):
        return "full"
    record = _record_at(path)
    with checkpoints.strictly(path):
        return record["world_model"]["size"] if record["world_model"]["size"] in KINDS else size


def task_at(source: str | None) -> str | None:
    """The task that a name or one of our folders was trained on, without loading it."""
    if source in MAKEABLE:
        return source.split("/")[1]
    if not source or not (path := Path(source)).exists() or is_foreign(path):
        return None
    with checkpoints.strictly(path):
        return _record_at(path)["provenance"].get("task")


def has_metric(source: str, size: str) -> bool:
    if source in MAKEABLE or not (path := Path(source)).exists():
        return size != "full"
    return not is_foreign(path) and "metric" in _record_at(path)


def _record_at(folder: Path) -> dict[str, Any]:
    return read_record(folder / checkpoints.CONFIG, checkpoints.FORMAT, checkpoints.FORMAT_VERSION)


def is_foreign(path: Path) -> bool:
    return path.is_file() or (any(path.glob("*.pt")) and not (path / checkpoints.WEIGHTS).exists())


def _read_foreign(weights: Path, task: str | None, has_dataset: bool) -> Stored:
    sha256 = file_digest(weights)
    origin: dict[str, Any] = {"checkpoint_sha256": sha256}
    if name := next((name for name, entry in PUBLISHED.items() if entry.sha256 == sha256), None):
        model, entry, task = swm_checkpoint.model_from(weights), PUBLISHED[name], name.split("/")[1]
        model.set_scaler(entry.action_mean, entry.action_std)
        origin |= {"published": f"{entry.repo}@{entry.revision}", "action_scaler": "the published data set"}
    else:
        model = swm_checkpoint.read_checkpoint(weights)
        origin["action_scaler"] = _choose_scaler(model, weights.with_name(SCALER_FILE), task, has_dataset)
        logger.warning("%s has no action scaler, so it gets that of %s.", weights, origin["action_scaler"])
    return Stored(model, {"task": task and resolve(task).task.name, "train": origin}, Settings(), None)


def _choose_scaler(model: FullWorldModel, file: Path, task: str | None, has_dataset: bool) -> str:
    if file.exists():
        try:
            stats = json.loads(file.read_bytes())
            model.set_scaler(stats["mean"], stats["std"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f'{file} must hold {{"mean": [...], "std": [...]}}: {error}') from error
        return SCALER_FILE
    if task and not has_dataset and (entry := PUBLISHED.get(f"lewm/{resolve(task).task.name.lower()}")):
        model.set_scaler(entry.action_mean, entry.action_std)
        return "the published data set"
    return "the episodes that F_phi is fitted on"
