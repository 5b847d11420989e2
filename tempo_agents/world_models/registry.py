"""The kinds of world model that a folder can hold. A new kind is one line of `KINDS`."""

from dataclasses import asdict
from typing import Any, NamedTuple

from tempo_agents.world_models.compact.model import CompactConfig, CompactWorldModel
from tempo_agents.world_models.full.model import FullConfig, FullWorldModel
from tempo_agents.world_models.patch.model import PatchConfig, PatchWorldModel
from tempo_agents.world_models.protocol import WorldModel, weights_hash


class Kind(NamedTuple):
    """A model class, the dataclass that it is built from and keeps as `config`, and how commands treat it."""

    model: Any
    config: Any
    fits_itself: bool = False  # loading fits and caches a distance, on simulated episodes if need be


CUSTOM = "custom"
KINDS = {
    "compact": Kind(CompactWorldModel, CompactConfig),
    "full": Kind(FullWorldModel, FullConfig, fits_itself=True),
    "patch": Kind(PatchWorldModel, PatchConfig),
}


def size_of(model: WorldModel) -> str:
    """The name of a model's kind. A subclass may compute anything, so it counts as custom."""
    return next((size for size, kind in KINDS.items() if type(model) is kind.model), CUSTOM)


def is_large(size: str) -> bool:
    """Whether models of that kind are slow on a CPU."""
    return size in KINDS and getattr(KINDS[size].model, "is_large", False)


def fits_itself(size: str) -> bool:
    """Whether a model of that kind needs no data set to become an agent."""
    return size in KINDS and KINDS[size].fits_itself


def extends_a_kind(model: WorldModel) -> bool:
    """Whether it is one of our models or a subclass of one, whose weights we can therefore save."""
    return isinstance(model, tuple(kind.model for kind in KINDS.values()))


def cache_key(model: Any) -> object:
    """What its latents depend on, besides our source. None for someone's own model, whose code is unknown."""
    if size_of(model) == CUSTOM:
        return None
    return getattr(model, "encoder_key", None) or [weights_hash(model), asdict(model.config)]
