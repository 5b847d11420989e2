"""World models with a token for each image patch."""

from tempo_agents.world_models.patch.model import PatchConfig, PatchWorldModel

__all__ = ["PatchConfig", "PatchWorldModel"]
