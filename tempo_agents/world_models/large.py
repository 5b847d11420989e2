"""What the large models share: a causal predictor, and an action scaler that their weights lack."""

from tempo_agents.world_models.scaled import ScaledModel


class LargeModel(ScaledModel):
    """The scaler is NaN while it is unknown."""

    reads_short_history = True  # a causal predictor has learned to go on from one frame, and from two
