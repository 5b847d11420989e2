"""What the large models share: a causal predictor, and an action scaler that their weights lack."""

from dataclasses import replace
from typing import ClassVar

from tempo_agents.world_models.scaled import ScaledModel
from tempo_datasets.actions import ActionStats


class LargeModel(ScaledModel):
    """A world model that is slow on a CPU. Its action scaler is NaN while that is unknown."""

    is_large = True
    reads_short_history = True  # a causal predictor has learned to go on from one frame, and from two
    envs_at_once: ClassVar = {"cpu": 1, "cuda": 4, "mps": 1}  # padding costs far more here

    def search_scale(self, recorded: ActionStats) -> ActionStats:
        """The scale that it was trained in. A model that came without one takes the recorded one."""
        if self.action_std.isnan().any():
            self.set_scaler(recorded.mean, recorded.std)
        mean, std = (one[: self.action_dim].tolist() for one in (self.action_mean, self.action_std))
        return replace(recorded, mean=mean, std=std)
