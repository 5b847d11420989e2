"""From a name or a folder to an agent's parts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from tempo_agents.planning.settings import Settings
from tempo_agents.pretrained.fitting import Episodes, fit_offline
from tempo_agents.pretrained.names import locate
from tempo_agents.pretrained.parts import Parts
from tempo_agents.pretrained.storage import read_agent
from tempo_agents.world_models import WorldModel
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.errors import InputError
from tempo_datasets.files import PathLike
from tempo_envs.registry import resolve


def load_parts(
    source: PathLike,
    size: str,
    task: str | None,
    dataset: Episodes | None,
    world_model: WorldModel | None,
    device: torch.device,
    settings: Mapping[str, Any],
) -> tuple[Parts, Settings]:
    stored = read_agent(locate(source, size), world_model)
    chosen = stored.settings.changed(**settings)
    trained_on = stored.provenance.get("task")
    if task is not None and trained_on not in (None, resolve(task).task.name):
        raise InputError(f"{source} was trained on {trained_on}, not on {task}.")
    if stored.parts is not None:
        if dataset is not None:
            raise InputError(
                f"{source} has its temporal distance already, so leave out dataset=. "
                "For a new one, use TempoAgent.fit(agent.world_model, dataset)."
            )
        return stored.parts, chosen
    if dataset is None:
        raise InputError(f"{source} holds a world model alone. Run `tempo fit` on it, or pass dataset=.")
    parts = fit_offline(FrozenModel(stored.world_model, device), dataset, seed=chosen.seed)
    return replace(parts, provenance={**stored.provenance, "fit": parts.provenance["fit"]}), chosen
