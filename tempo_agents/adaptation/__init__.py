"""A copy of the encoder that is tuned on shifted frames, until the frozen predictor explains them again."""

from tempo_agents.adaptation.adapter import Adapter, Experience
from tempo_agents.adaptation.encoder import TunedEncoder
from tempo_agents.adaptation.stage import Encoder

__all__ = ["Adapter", "Encoder", "Experience", "TunedEncoder"]
