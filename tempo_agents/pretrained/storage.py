"""An agent's parts in a model folder."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tempo_agents.adaptation import TunedEncoder
from tempo_agents.metric import TemporalMetric, Track
from tempo_agents.planning.guides import guide_from
from tempo_agents.planning.settings import Settings
from tempo_agents.pretrained.parts import Parts
from tempo_agents.world_models import WorldModel, checkpoints
from tempo_datasets.actions import ActionStats

# Online learning mixes expert episodes with the agent's own, so some travel with the agent.
KEPT_EXPERT_LATENTS, KEPT_EXPERT_VALUES = 3000, 20_000_000


class Stored(NamedTuple):
    world_model: WorldModel
    provenance: dict[str, Any]
    settings: Settings
    parts: Parts | None  # None in a folder from `tempo train`, which has no metric yet


def write_agent(folder: Path, parts: Parts, settings: Settings) -> None:
    model_record, tensors = checkpoints.pack_world_model(parts.world_model)
    metric = parts.metric
    most = min(KEPT_EXPERT_LATENTS, KEPT_EXPERT_VALUES // metric.latent_dim)
    rows = np.cumsum([0] + [len(track.latents) for track in parts.expert])
    kept = [
        Track(latents[: most - before], stride)
        for (latents, stride), before in zip(parts.expert, rows, strict=False)
        if before < most
    ]
    tensors |= checkpoints.prefixed("metric", metric)
    tensors["expert.latents"] = torch.cat([track.latents for track in kept]).bfloat16()
    tensors["expert.lengths"] = torch.tensor([len(track.latents) for track in kept])
    if parts.guide:
        tensors |= {f"guide.{name}": one for name, one in parts.guide.tensors().items()}
    if parts.encoder:
        tensors |= {f"tuned.{name}": one for name, one in parts.encoder.tensors(parts.world_model).items()}
    config = {
        "world_model": model_record,
        "metric": {
            "latent_dim": metric.latent_dim,
            "kappa": metric.kappa,
            "max_gap": metric.max_gap,
            "components": metric.components,
        },
        "expert_stride": kept[0].stride,
        "actions": asdict(parts.actions),
        "settings": settings.plain(),
        "provenance": parts.provenance,
    }
    checkpoints.write_folder(folder, config, tensors)


def read_agent(folder: Path, world_model: WorldModel | None = None) -> Stored:
    config, tensors = checkpoints.read_folder(folder)
    # Building a module draws its first weights, which must not move the caller's random stream.
    with checkpoints.strictly(folder), torch.random.fork_rng(devices=[]):
        model = checkpoints.unpack_world_model(config["world_model"], tensors, world_model)
        provenance = dict(config["provenance"])
        if not any(name.startswith("metric.") for name in tensors):
            return Stored(model, provenance, Settings(), None)
        metric = TemporalMetric(**config["metric"])
        checkpoints.load_prefixed("metric", metric, tensors)
        episodes = tensors["expert.latents"].float().split(tensors["expert.lengths"].tolist())
        expert = [Track(latents, config["expert_stride"]) for latents in episodes]
        ways, tuned = (checkpoints.under(prefix, tensors) for prefix in ("guide", "tuned"))
        guide = guide_from(ways) if ways else None
        encoder = TunedEncoder.from_tensors(model, tuned) if tuned else None
        parts = Parts(model, metric, ActionStats(**config["actions"]), expert, provenance, guide, encoder)
        return Stored(model, provenance, Settings().changed(**config["settings"]), parts)
