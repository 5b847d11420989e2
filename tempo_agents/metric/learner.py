"""Gradient steps on a distance, offline and online alike (appendix A)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from tempo_agents.metric.buffer import LatentBuffer
from tempo_agents.metric.protocol import distance
from tempo_agents.metric.settings import MetricSettings
from tempo_agents.metric.temporal import temporal_loss
from tempo_datasets.errors import InputError

GRADIENT_CLIP = 10.0
OFFLINE_STEPS, OFFLINE_WINDOWS = 3000, 20_000


class MetricLearner:
    """Trains any `Metric` with Adam, on pairs of latents from one episode."""

    def __init__(
        self, metric: Any, buffer: LatentBuffer, seed: int = 0, settings: MetricSettings | None = None
    ) -> None:
        self.metric, self.buffer, self.seed = metric, buffer, seed
        self.settings = settings or MetricSettings()
        weights = [{"params": list(metric.parameters())}]  # as a group, since a distance may have none
        self.optimiser = torch.optim.Adam(weights, lr=self.settings.metric_learning_rate)
        self.steps = 0
        self.on_step: Callable[[int, float], None] | None = None

    def learn(self, steps: int) -> None:
        """Take `steps` gradient steps, or none while the buffer holds no pair."""
        if not (steps and any(weight.requires_grad for weight in self.metric.parameters())):
            return
        self.metric.train()
        try:
            # The caller's act loop may well run under no_grad or inference_mode.
            with torch.inference_mode(False), torch.enable_grad():
                for _ in range(steps):
                    self._step()
        finally:
            self.metric.eval()

    def _step(self) -> None:
        metric, settings = self.metric, self.settings
        # A stream for each step makes a resumed run equal to an unbroken one.
        rng = np.random.default_rng([self.seed, self.steps])
        if (pairs := self.buffer.sample(settings.metric_batch_size, metric.max_gap, rng)) is None:
            return
        first, second, gaps = (column.to(metric.displacement.device) for column in pairs)
        papers = partial(
            temporal_loss, kappa=metric.kappa, max_gap=metric.max_gap, hinge_weight=settings.hinge_weight
        )
        loss = getattr(metric, "loss", papers)(distance(metric, first, second), gaps)
        if loss.numel() != 1:
            raise InputError(f"A metric's loss must be one number, got the shape {tuple(loss.shape)}.")
        self.optimiser.zero_grad()
        loss.backward()
        if not torch.nn.utils.clip_grad_norm_(metric.parameters(), GRADIENT_CLIP).isfinite():
            raise InputError(
                f"The metric's gradient is not finite at step {self.steps}. Lower metric_learning_rate, and "
                "look for a square root of 0 in its distance."
            )
        self.optimiser.step()
        self.steps += 1
        if self.on_step is not None:
            self.on_step(self.steps, loss.item())
