"""An agent's parts in a model folder."""

import io
import logging
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tempo_agents.adaptation import TunedEncoder
from tempo_agents.metric import MetricSettings, Track
from tempo_agents.metric.own_goal import OwnGoal
from tempo_agents.metric.registry import CUSTOM, PAPERS, Choice, build_metric, name_of
from tempo_agents.parts import HOLDS, Parts, Radii, Sensing
from tempo_agents.planning.settings import Settings
from tempo_agents.prior.flow import FlowPrior
from tempo_agents.prior.training import Prior
from tempo_agents.subgoals.guides import guide_from
from tempo_agents.subgoals.proposed import Proposer
from tempo_agents.world_models import CompactWorldModel, WorldModel, checkpoints
from tempo_agents.world_models.decoder import Decoder
from tempo_datasets.actions import ActionStats
from tempo_datasets.errors import InputError, require_choice
from tempo_datasets.formats.pictures import as_png, decoded
from tempo_datasets.sensors import Sensors
from tempo_envs.registry import BUILT_IN

logger = logging.getLogger(__name__)
WORLD_MODEL_ALONE: Any = object()  # as the metric to read, for a caller that will fit a new one
# Online learning and adaptation both lean on expert episodes, so some travel with the agent.
KEPT_EXPERT_LATENTS, KEPT_EXPERT_VALUES = 3000, 20_000_000


class Stored(NamedTuple):
    world_model: WorldModel
    provenance: dict[str, Any]
    settings: Settings
    parts: Parts | None  # None in a folder from `tempo train`, which has no metric yet
    own: dict[str, tuple[str, dict[str, Tensor]]] | None = None  # the name and weights of each user's part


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
    for step, examples in enumerate(parts.goal or ()):
        tensors |= {f"goal.{step}.{place}": _png(frame) for place, frame in enumerate(examples)}
    tensors["expert.latents"] = torch.cat([track.latents for track in kept]).bfloat16()
    tensors["expert.lengths"] = torch.tensor([len(track.latents) for track in kept])
    if parts.held_out:
        tensors["held_out"] = torch.tensor(parts.held_out)
    if parts.encoder:
        tensors |= {f"tuned.{name}": one for name, one in parts.encoder.tensors(parts.world_model).items()}
    for part in ("guide", "prior", "decoder", "proposer"):
        if fitted := getattr(parts, part):
            tensors |= {f"{part}.{name}": one for name, one in fitted.tensors().items()}
    for part, code in settings.own.items():
        tensors |= checkpoints.prefixed(f"own.{part}", code) if isinstance(code, nn.Module) else {}
        logger.warning("The code of your %s is not saved. Pass it again, as %s=, when you load.", part, part)
    if not any(name.startswith("world_model.") for name in tensors):
        logger.warning("Your world model is not saved. Keep its weights, and load with world_model=.")
    sizes = parts.metric_settings
    if name_of(metric) != CUSTOM and hasattr(metric, "layers"):  # one built by hand has sizes of its own
        sizes = replace(
            sizes, metric_width=metric.layers[-1].in_features, metric_dim=metric.layers[-1].out_features
        )
    config = {
        "world_model": model_record,
        "metric": {
            "latent_dim": metric.latent_dim,
            "kappa": metric.kappa,
            "max_gap": metric.max_gap,
            "components": None if name_of(metric) == CUSTOM else metric.components,
            "name": name_of(metric),
        },
        "metric_settings": sizes.plain(),
        "own": {part: code_name(code) for part, code in settings.own.items()},
        "expert_stride": kept[0].stride,
        "actions": asdict(parts.actions),
        "sensors": asdict(parts.sensors),
        "hold": parts.hold,
        "radii": parts.radii and parts.radii._asdict(),
        "goal": parts.goal and list(map(len, parts.goal)),
        "settings": settings.plain(),
        "provenance": parts.provenance,
    }
    checkpoints.write_folder(folder, config, tensors)


def read_agent(folder: Path, world_model: WorldModel | None = None, metric: Choice | None = None) -> Stored:
    config, tensors = checkpoints.read_folder(folder)
    # Building a module draws its first weights, which must not move the caller's random stream.
    with checkpoints.strictly(folder), torch.random.fork_rng(devices=[]):
        model = checkpoints.unpack_world_model(config["world_model"], tensors, world_model)
        provenance = dict(config["provenance"])
        seen = (provenance.get("train") or provenance.get("fit", {})).get("data", {}).get("sensors")
        if seen and isinstance(model, CompactWorldModel):
            model.sensors = Sensors(**seen)
        if metric is WORLD_MODEL_ALONE or not any(name.startswith("metric.") for name in tensors):
            return Stored(model, provenance, Settings(), None)
        config = config if config["format_version"] >= 3 else {**config, **_from_record(provenance)}
        if config["hold"] is not None:
            require_choice("hold", config["hold"], HOLDS)
        sizes = MetricSettings(**config.get("metric_settings", {}))
        episodes = tensors["expert.latents"].float().split(tensors["expert.lengths"].tolist())
        guide, tuned, prior, decoder, proposer = (
            checkpoints.under(one, tensors) for one in ("guide", "tuned", "prior", "decoder", "proposer")
        )
        parts = Parts(
            model,
            _read_metric(folder, config["metric"], sizes, tensors, metric),
            ActionStats(**config["actions"]),
            [Track(latents, config["expert_stride"]) for latents in episodes],
            provenance,
            guide_from(guide) if guide else None,
            TunedEncoder.from_tensors(model, tuned) if tuned else None,
            (FlowPrior if "sizes" in prior else Prior).from_tensors(prior) if prior else None,
            sizes,
            Decoder.from_tensors(decoder) if decoder else None,
            Proposer.from_tensors(proposer) if proposer else None,
            Sensing.from_plain(config["sensors"]),
            config["hold"],
            config["radii"] and Radii(**config["radii"]),
            config["goal"]
            and tuple(
                tuple(
                    decoded(io.BytesIO(tensors[f"goal.{step}.{one}"].numpy().tobytes()))
                    for one in range(count)
                )
                for step, count in enumerate(config["goal"])
            ),
            tuple(tensors.get("held_out", torch.zeros(0)).tolist()),
        )
        own = {
            part: (name, checkpoints.under(f"own.{part}", tensors))
            for part, name in config.get("own", {}).items()
        }
        return Stored(model, provenance, Settings().changed(**config["settings"]), parts, own)


def _from_record(provenance: dict[str, Any]) -> dict[str, Any]:
    """What version 3 adds. Earlier versions kept it in their record, and guessed how to hold."""
    data, latent = provenance.get("fit", {}).get("data", {}), provenance.get("goal_radius")
    tiles, position, seen = data.get("sensors"), data.get("targets_of"), provenance.get("fingerprint")
    sensors = {
        "camera": data.get("camera"),
        "tiles": tiles,
        "position": position and {"name": position},
        "scenery": [seen] if seen and not tiles else [],  # one of all tiles together tells nothing
        "render_quality": provenance.get("train", {}).get("data", {}).get("render_quality", "default"),
    }
    return {
        "sensors": sensors,
        "hold": "zero" if position or provenance.get("task") in BUILT_IN else None,
        "radii": {"latent": latent, "picture": provenance.get("picture_radius")} if latent else None,
        "goal": None,
    }


def _png(frame: np.ndarray) -> Tensor:
    return torch.frombuffer(bytearray(as_png(frame)), dtype=torch.uint8)


def restore_own(source: object, stored: Stored, settings: Settings, given: Collection[str]) -> None:
    """Give the user's parts the weights that they were saved with. Each must be `given`, if only as None."""
    for part, (name, weights) in (stored.own or {}).items():
        if part not in given:
            raise InputError(
                f"{source} was saved with a {part} of your own, {name}. Load it in Python, and pass that as "
                f"{part}=, or {part}=None to do without it."
            )
        if weights and (code := settings.own.get(part)) is not None:
            if checkpoints.shapes(weights) != checkpoints.shapes_of(code):
                raise InputError(f"That {part} is not the one that {source} was saved with, {name}.")
            code.load_state_dict(weights)


def code_name(thing: Any) -> str:
    """The name of a function or of an object's class, for records. It is never imported."""
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}.{named.__qualname__}"


def _read_metric(
    folder: Path,
    record: dict[str, Any],
    sizes: MetricSettings,
    tensors: dict[str, Tensor],
    given: Choice | None,
) -> Any:
    shape, saved = dict(record), record.get("name", PAPERS)
    shape.pop("name", None)
    if saved == CUSTOM and (given is None or isinstance(given, str)):
        raise InputError(
            f"{folder} was saved with a metric of your own. Pass it as metric=, "
            "or to a command that takes one, as `tempo evaluate --metric` does."
        )
    metric = build_metric(saved if given is None else given, sizes, **shape)
    if name_of(metric) != saved:
        raise InputError(
            f"{folder} holds the weights of the metric {saved!r}, so leave out metric=. "
            "To give its world model another, use TempoAgent.fit or `tempo fit --metric`."
        )
    if (examples := tensors.get("metric.own_goal.examples")) is not None:
        metric.own_goal = OwnGoal(examples)
    try:
        checkpoints.load_prefixed("metric", metric, tensors)
    except RuntimeError as error:
        if given is None:
            raise
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"That metric is not the one that {folder} was saved with. {cause}") from error
    return metric
