"""The two calls that a world model answers, our two models, and their training."""

from tempo_agents.world_models.compact import CompactConfig, CompactWorldModel
from tempo_agents.world_models.full import FullConfig, FullWorldModel
from tempo_agents.world_models.protocol import WorldModel

__all__ = ["CompactConfig", "CompactWorldModel", "FullConfig", "FullWorldModel", "WorldModel"]
