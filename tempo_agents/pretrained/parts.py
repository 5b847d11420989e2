"""Everything that an agent has learned."""

from dataclasses import dataclass
from typing import Any

from tempo_agents.adaptation import TunedEncoder
from tempo_agents.metric import TemporalMetric, Track
from tempo_agents.planning.guides import Guide
from tempo_agents.world_models import WorldModel
from tempo_datasets.actions import ActionStats


@dataclass(frozen=True)
class Parts:
    world_model: WorldModel
    metric: TemporalMetric
    actions: ActionStats
    expert: list[Track]  # what online learning mixes with the agent's own episodes
    provenance: dict[str, Any]
    guide: Guide | None = None
    encoder: TunedEncoder | None = None
