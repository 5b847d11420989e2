"""An agent from `tempo export` as a LeRobot policy."""

from lerobot_policy_tempo.configuration_tempo import TempoConfig

__all__ = ["TempoConfig"]
