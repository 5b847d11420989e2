"""Gradient steps on F_phi, offline and online alike (appendix A)."""

from collections.abc import Callable

import numpy as np
import torch

from tempo_agents.metric.buffer import LatentBuffer
from tempo_agents.metric.temporal import TemporalMetric, temporal_loss

LEARNING_RATE, BATCH, GRADIENT_CLIP = 1e-3, 256, 10.0
OFFLINE_STEPS, OFFLINE_WINDOWS = 3000, 20_000
STEPS_PER_DECISION, STEPS_PER_EPISODE = 5, 50


class MetricLearner:
    def __init__(self, metric: TemporalMetric, buffer: LatentBuffer, seed: int = 0) -> None:
        self.metric, self.buffer, self.seed = metric, buffer, seed
        self.optimiser = torch.optim.Adam(metric.parameters(), lr=LEARNING_RATE)
        self.steps = 0
        self.on_step: Callable[[int, float], None] | None = None

    def learn(self, steps: int) -> None:
        """Take `steps` gradient steps, or none while the buffer holds no pair."""
        metric, device = self.metric, self.metric.displacement.device
        # The caller's act loop may well run under no_grad or inference_mode.
        with torch.inference_mode(False), torch.enable_grad():
            for _ in range(steps):
                # A stream for each step makes a resumed run equal to an unbroken one.
                pairs = self.buffer.sample(
                    BATCH, metric.max_gap, np.random.default_rng([self.seed, self.steps])
                )
                if pairs is None:
                    return
                first, second, gaps = (column.to(device) for column in pairs)
                loss = temporal_loss(metric.distance(first, second), gaps, metric.kappa, metric.max_gap)
                self.optimiser.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(metric.parameters(), GRADIENT_CLIP)
                self.optimiser.step()
                self.steps += 1
                if self.on_step is not None:
                    self.on_step(self.steps, loss.item())
