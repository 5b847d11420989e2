"""The two calls that a world model answers, our compact model, and its training."""

from tempo_agents.world_models.compact import CompactConfig, CompactWorldModel
from tempo_agents.world_models.protocol import WorldModel

__all__ = ["CompactConfig", "CompactWorldModel", "WorldModel"]
