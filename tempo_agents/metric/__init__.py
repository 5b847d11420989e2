"""The learned distance: the paper's F_phi or another, its loss, its buffer of latents and its learner."""

from tempo_agents.metric.buffer import LatentBuffer, Track
from tempo_agents.metric.learner import MetricLearner
from tempo_agents.metric.protocol import Metric
from tempo_agents.metric.quasimetric import Quasimetric
from tempo_agents.metric.settings import MetricSettings
from tempo_agents.metric.temporal import TemporalMetric, temporal_loss

__all__ = [
    "LatentBuffer",
    "Metric",
    "MetricLearner",
    "MetricSettings",
    "Quasimetric",
    "TemporalMetric",
    "Track",
    "temporal_loss",
]
