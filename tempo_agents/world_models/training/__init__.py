"""The trainers of every kind of world model, and what they share."""

from tempo_agents.world_models.training.compact import train_world_model

__all__ = ["train_world_model"]
