"""The sizes and rates with which a distance learns. They are saved with the agent."""

import math
from dataclasses import asdict, dataclass

from tempo_datasets.errors import MAX_BATCH, MAX_WIDTH, require_at_most, require_between, require_whole


@dataclass(frozen=True)
class MetricSettings:
    """How a distance is built and trained. The defaults are the paper's."""

    metric_width: int = 256
    """Units in each of a built-in distance's two hidden layers."""
    metric_dim: int = 64
    """The outputs of a built-in distance's map."""
    hinge_weight: float = 0.5
    """The weight of the term in equation 4 that pushes far pairs apart."""
    metric_learning_rate: float = 1e-3
    """Adam's rate, offline and online."""
    metric_batch_size: int = 256
    """Near pairs in a gradient step, and as many far ones."""
    steps_per_decision: int = 5
    """Online gradient steps after each call of act that plans."""
    steps_per_episode: int = 50
    """Online gradient steps after each episode."""

    def __post_init__(self) -> None:
        require_whole(1, metric_width=self.metric_width, metric_batch_size=self.metric_batch_size)
        require_whole(2, metric_dim=self.metric_dim)
        require_at_most(MAX_WIDTH, metric_width=self.metric_width, metric_dim=self.metric_dim)
        require_at_most(MAX_BATCH, metric_batch_size=self.metric_batch_size)
        require_whole(0, steps_per_decision=self.steps_per_decision, steps_per_episode=self.steps_per_episode)
        require_between(
            0, math.inf, hinge_weight=self.hinge_weight, metric_learning_rate=self.metric_learning_rate
        )

    def plain(self) -> dict[str, float]:
        """As values that JSON can hold."""
        return {name: type(usual)(getattr(self, name)) for name, usual in asdict(MetricSettings()).items()}
