"""F_phi, its loss, the buffer of latents that it learns from, and its learner."""

from tempo_agents.metric.buffer import LatentBuffer, Track
from tempo_agents.metric.learner import MetricLearner
from tempo_agents.metric.temporal import TemporalMetric, temporal_loss

__all__ = ["LatentBuffer", "MetricLearner", "TemporalMetric", "Track", "temporal_loss"]
