"""The two calls that a world model answers, our models, and their training."""

from tempo_agents.world_models.compact.model import CompactConfig, CompactWorldModel
from tempo_agents.world_models.full.model import FullConfig, FullWorldModel
from tempo_agents.world_models.patch.model import PatchConfig, PatchWorldModel
from tempo_agents.world_models.protocol import WorldModel

__all__ = [
    "CompactConfig",
    "CompactWorldModel",
    "FullConfig",
    "FullWorldModel",
    "PatchConfig",
    "PatchWorldModel",
    "WorldModel",
]
