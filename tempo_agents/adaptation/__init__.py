"""Correcting shifted frames and tuning a copy of the encoder, until the frozen predictor explains them."""

from tempo_agents.adaptation.adapter import Adapter, Experience
from tempo_agents.adaptation.encoder import TunedEncoder
from tempo_agents.adaptation.stage import Encoder

__all__ = ["Adapter", "Encoder", "Experience", "TunedEncoder"]
