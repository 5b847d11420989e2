"""Which of a condition's shifts an arm has met the like of in training."""

from collections.abc import Mapping
from typing import Any

from tempo_agents.world_models.recipe import ACTIONS
from tempo_envs.task import shifts_in

SHIFTS_SEEN = ("blur", "colour_jitter")  # the test-time shifts that the augmentations of training resemble
CAMERA_SHIFTS_SEEN = (*SHIFTS_SEEN, "noise", "camera_shift")


def seen_shifts(arm: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    """`arm` and `settings` are as a result records them."""
    train = (history := arm.get("provenance", {})).get("train", {})
    seen = CAMERA_SHIFTS_SEEN if train.get("objective") == ACTIONS else SHIFTS_SEEN
    practised = [shift for one in history.get("practice", ()) for shift in shifts_in(one["shift"])]
    return [
        one
        for one in shifts_in(settings["shift"])
        if one in practised or (train.get("augment") and one in seen)
    ]
