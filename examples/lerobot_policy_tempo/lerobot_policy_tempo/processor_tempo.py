"""LeRobot's usual steps around a policy, which here scale nothing."""

from typing import Any

from lerobot.processor import make_default_pre_post_processors

from lerobot_policy_tempo.configuration_tempo import TempoConfig


def make_tempo_pre_post_processors(config: TempoConfig, dataset_stats: Any = None) -> tuple[Any, Any]:
    return make_default_pre_post_processors(config)
