"""A condition: one env with every setting that decides its windows, spelt out."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
from gymnasium.spaces import Box

from tempo_datasets import open_dataset
from tempo_datasets.errors import InputError, require_choice
from tempo_envs.registry import resolve
from tempo_envs.simulator import simulator_of
from tempo_envs.task import AND, Task

_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(Task.make).parameters.items()
    if name not in ("self", "variant", "render_mode")
}


@dataclass(frozen=True)
class Condition:
    env_id: str
    keywords: dict[str, Any]  # for gym.make
    settings: dict[str, Any]  # for the record: two runs can be paired when these are equal
    action_space: Box
    data: dict[str, Any] | None = None  # of the data set that its windows are cut from
    one_of_severities: bool = False  # its run has others

    @property
    def label(self) -> str:
        return label_of(self.settings, self.one_of_severities)

    @classmethod
    def of(cls, name: str, keywords: Mapping[str, Any]) -> "Condition":
        """Builds the env once, so that a bad setting fails before anything runs."""
        for keyword in keywords:
            require_choice("keyword", keyword, _DEFAULTS)
        scenario, given = resolve(name), dict(keywords)
        if (shift := given.pop("shift", None)) is not None:
            if scenario.shift is not None:
                raise InputError(f"{name} is shifted already. Name the task without its shift.")
            scenario = scenario._replace(shift=scenario.task.shift_named(shift))
        env_id = scenario.env_id
        if AND in (scenario.shift or ""):
            env_id, given["shift"] = scenario._replace(shift=None).env_id, scenario.shift
        if (dataset := given.get("dataset")) is not None:
            given["dataset"] = dataset = open_dataset(dataset)  # once, for all envs
        full, own_goals = {**_DEFAULTS, **given}, scenario.task.draws_goals(scenario.variant)
        with gym.make(env_id, **given) as env:
            settings = {
                "task": scenario.task.name,
                "variant": scenario.variant,
                "shift": scenario.shift,
                "severity": float(full["severity"]) if scenario.shift else None,
                "shift_goal": bool(scenario.shift and full["shift_goal"]),
                "goal_offset": None if own_goals else int(env.get_wrapper_attr("goal_offset")),
                "budget": int(env.get_wrapper_attr("budget")),
                "skip_solved": bool(env.get_wrapper_attr("skip_solved")),
                "split": full["split"],
                "dataset_sha256": dataset and dataset.sha256,
                "image_size": int(simulator_of(env).image_size),
                "render_quality": full["render_quality"],
            }
            data = {**dataset.record, "frame_error": env.get_wrapper_attr("frame_error")} if dataset else None
        return cls(env_id, given, settings, simulator_of(env).action_space, data)


def told_apart(conditions: Sequence[Condition]) -> list[Condition]:
    """The conditions of one run, each with a label of its own."""
    several = len({one.settings["severity"] for one in conditions} - {None}) > 1
    labelled = [replace(one, one_of_severities=several) for one in conditions]
    if len({one.label for one in labelled}) < len(labelled):
        raise InputError("A shift, a severity or an offset is given twice. Give each once.")
    return labelled


def label_of(settings: Mapping[str, Any], with_severity: bool = False) -> str:
    """Such as `tworoom-blur, offset 75`, or `tworoom-blur, severity 2, offset 75`."""
    name = "-".join(settings[part] for part in ("task", "variant", "shift") if settings[part]).lower()
    reach = f"offset {settings['goal_offset']}" if settings["goal_offset"] else f"{settings['budget']} steps"
    severity = f", severity {settings['severity']:g}" if with_severity and settings["shift"] else ""
    return f"{name}{severity}, {reach}"
