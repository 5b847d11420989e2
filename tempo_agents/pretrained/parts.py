"""Everything that an agent has learned."""

from dataclasses import dataclass, field
from typing import Any

from tempo_agents.adaptation import TunedEncoder
from tempo_agents.metric import MetricSettings, Track
from tempo_agents.prior.training import Prior
from tempo_agents.subgoals.guides import Guide
from tempo_agents.world_models import WorldModel
from tempo_agents.world_models.decoder import Decoder
from tempo_datasets.actions import ActionStats


@dataclass(frozen=True)
class Parts:
    """An agent's world model, its distance, and what its options have learned."""

    world_model: WorldModel
    metric: Any
    actions: ActionStats
    expert: list[Track]  # what online learning mixes with the agent's own episodes
    provenance: dict[str, Any]
    guide: Guide | None = None
    encoder: TunedEncoder | None = None
    prior: Prior | None = None
    metric_settings: MetricSettings = field(default_factory=MetricSettings)
    decoder: Decoder | None = None
