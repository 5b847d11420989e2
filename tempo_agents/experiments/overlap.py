"""Whether a model learned from the episodes that a data set's windows are cut from."""

from collections.abc import Mapping
from typing import Any

from tempo_agents.experiments.conditions import Condition

VERDICTS = {
    "yes": "learned from these windows' episodes",
    "no": "did not learn from these windows' episodes",
    "likely": "has published weights, which may well have learned from these windows' episodes",
    "other data": "learned from other data, so not from these episodes unless the two sets share some",
    "unknown": "has no record of its training data, so it may have learned from these windows' episodes",
}


def overlaps(arms: Mapping[str, Any], condition: Condition) -> dict[str, str]:
    """For each arm that `describe_arm` has described, a key of `VERDICTS`."""
    return {name: _overlap(arm.get("provenance", {}), condition) for name, arm in arms.items()}


def _overlap(history: Mapping[str, Any], condition: Condition) -> str:
    train, fit = history.get("train", {}), history.get("fit", {})
    sha256, split = condition.settings["dataset_sha256"], condition.settings["split"]
    same = [
        [part for part in _parts(one.get("data", {})) if part.get("sha256") == sha256] for one in (train, fit)
    ]
    learned = [split == "train" or not part.get("own_split", True) for parts in same for part in parts]
    if any(learned) or (same[1] and not fit.get("held_out", True)):
        return "yes"
    if "published" in train:  # their training held out none of our evaluation episodes
        return "likely" if "format" in (condition.data or {}) else "no"
    if "data" not in train:
        return "unknown"
    return "no" if same[0] else "other data"


def _parts(data: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return data.get("parts", [data])
