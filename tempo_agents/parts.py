"""Everything that an agent has learned, and knows of its robot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from tempo_agents.adaptation import TunedEncoder
from tempo_agents.metric import MetricSettings, Track
from tempo_agents.planning.episode import Steps
from tempo_agents.planning.settings import Settings
from tempo_agents.prior.flow import FlowPrior
from tempo_agents.prior.training import Prior
from tempo_agents.subgoals.guides import Guide
from tempo_agents.subgoals.proposed import Proposer
from tempo_agents.world_models import WorldModel
from tempo_agents.world_models.decoder import Decoder
from tempo_datasets.actions import ActionStats
from tempo_datasets.sensors import Sensors
from tempo_datasets.views import MARGIN

# How a robot is held still: by an action or an offset of 0, or by the last action again.
HOLDS = ("zero", "repeat")


@dataclass(frozen=True)
class Position:
    """The measured position that an agent's actions are absolute targets of. It plans offsets from that."""

    name: str
    span: list[list[float]] | None = None  # the least and the greatest values that it may take
    follows: list[float] | None = None  # the share of an offset that each axis covers in a step; by default 1


@dataclass(frozen=True)
class Sensing:
    """What an observation is made of, and what the training frames looked like."""

    camera: str | None = None  # the one to take from an observation that is a dict
    tiles: Sensors | None = None  # several cameras and vectors, in place of that
    position: Position | None = None
    scenery: list[dict[str, Any]] = field(default_factory=list)  # a fingerprint for each camera
    fps: float | None = None
    render_quality: str = "default"  # of a simulator's training frames

    @property
    def across(self) -> int:
        """The tiles in a row of a frame."""
        return self.tiles.across if self.tiles else 1

    @property
    def fixed(self) -> dict[int, dict[str, Any]]:
        """By their places, the fingerprints of the cameras whose frames can be registered."""
        return {place: one for place, one in enumerate(self.scenery) if "picture" in one}

    @classmethod
    def from_plain(cls, saved: Mapping[str, Any]) -> Self:
        tiles, position = saved["tiles"], saved["position"]
        return cls(
            **{**saved, "tiles": tiles and Sensors(**tiles), "position": position and Position(**position)}
        )


class Radii(NamedTuple):
    """How near a frame must be to a goal to count as there."""

    latent: float
    picture: float | None = None


@dataclass(frozen=True)
class Parts:
    """An agent's world model, its distance, and what its options have learned."""

    world_model: WorldModel
    metric: Any
    actions: ActionStats
    expert: list[Track]  # what online learning mixes with the agent's own episodes
    provenance: dict[str, Any]  # a record, which decides nothing
    guide: Guide | None = None
    encoder: TunedEncoder | None = None
    prior: Prior | FlowPrior | None = None
    metric_settings: MetricSettings = field(default_factory=MetricSettings)
    decoder: Decoder | None = None
    proposer: Proposer | None = None
    sensors: Sensing = field(default_factory=Sensing)
    hold: str | None = None  # one of HOLDS, where that is known
    radii: Radii | None = None  # from held-out episodes, where there were any
    goal: Steps | None = None
    held_out: tuple[int, ...] = ()  # the marks of episodes that it has never learned from

    @property
    def can_take_back(self) -> bool:
        """Whether its actions are known to be velocities or offsets, which their negatives undo."""
        return self.hold == "zero" and not self.actions.discrete

    def allowing(self, settings: Settings) -> Settings:
        """Staying takes a way to hold, retrying moves that can be undone, and registering a fixed camera."""
        stay, retry = settings.stay and self.hold is not None, settings.retry and self.can_take_back
        return settings.changed(
            stay=stay, retry=retry, register=settings.register and bool(self.sensors.fixed)
        )

    @property
    def fence(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Bounds that hold every recorded target. Without them, offsets could add up to any distance."""
        if not (position := self.sensors.position) or not position.span:
            return None
        low, high = np.array(position.span)
        margin = (high - low) * MARGIN / (1 + 2 * MARGIN)
        return low + margin + self.actions.low, high - margin + self.actions.high

    def fenced(self, targets: np.ndarray, position: np.ndarray) -> np.ndarray:
        """A robot that is outside the fence is not pulled in, which would be a jump."""
        if not (fence := self.fence):
            return targets
        return targets.clip(np.minimum(fence[0], position), np.maximum(fence[1], position)).astype(np.float32)
