"""Which of a condition's shifts an arm has met the like of in training."""

from collections.abc import Mapping
from typing import Any

from tempo_envs.task import shifts_in

SHIFTS_SEEN = ("blur", "colour_jitter")  # the test-time shifts that the augmentations of training resemble


def seen_shifts(arm: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    """`arm` and `settings` are as a result records them."""
    augmented = arm.get("provenance", {}).get("train", {}).get("augment")
    return [shift for shift in shifts_in(settings["shift"]) if augmented and shift in SHIFTS_SEEN]
