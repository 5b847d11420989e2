"""The compact world model, which trains on two CPU cores."""

from tempo_agents.world_models.compact.config import CompactConfig
from tempo_agents.world_models.compact.model import CompactWorldModel

__all__ = ["CompactConfig", "CompactWorldModel"]
