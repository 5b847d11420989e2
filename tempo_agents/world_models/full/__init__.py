"""The paper's full-size world model, and the checkpoints that others save of it."""

from tempo_agents.world_models.full.model import FullConfig, FullWorldModel

__all__ = ["FullConfig", "FullWorldModel"]
