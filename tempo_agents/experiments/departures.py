"""Where a run departs from the paper, in words that go into its result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tempo_agents.experiments.online import ROUND_EPISODES, ROUNDS
from tempo_agents.planning.settings import SearchSettings

Record = Mapping[str, Any]


def list_departures(
    arms: Record, conditions: Sequence[Record], windows: int, learned_online: bool
) -> list[str]:
    found = [text for arm in arms.values() if "settings" in arm for text in _of_agent(arm, conditions)]
    found.append(f"Seeds: one model for each arm on {windows} windows; the paper pools 3 seeds of 250.")
    found += [text for settings in conditions for text in _of_condition(settings, learned_online)]
    return list(dict.fromkeys(found))


def _of_agent(arm: Record, conditions: Sequence[Record]) -> Iterator[str]:
    history = arm["provenance"]
    train, fit = history.get("train", {}), history.get("fit", {})
    data = train.get("data") or fit.get("data")
    model = "compact, trained for a CPU" if arm["size"] == "compact" else "the user's own"
    yield f"Model size: {model}; the paper's has 18M parameters and reads 224 px frames."
    if train.get("objective") == "pldm":
        yield "Objective: PLDM without appendix D's projector loss, which the paper does not define."
    if data and "image_size" in data:
        yield (
            f"Data: {data['episodes']:,} episodes simulated here at {data['image_size']} px, frame stride "
            f"{data['frame_stride']}, a tenth held out; the paper trains on released data sets at 224 px."
        )
    else:
        yield "Data: the user's own episodes; the paper trains on released data sets."
    yield (
        f"Online rounds: {history.get('online_episodes', 0)} episodes with equation 5's planner, giving half "
        f"of the pairs; the paper has {ROUNDS * ROUND_EPISODES} with an exploratory planner, and states no share."
    )
    paper = {**SearchSettings().plain(), "kappa": 25, "max_gap": 75}
    ours = {**arm["settings"], "kappa": arm["kappa"], "max_gap": arm["max_gap"]}
    for name, value in ours.items():
        if name != "seed" and value != paper.get(name) and (name, value) != ("weight", 0):
            yield f"Planner: {name}={value}" + (f"; the paper has {paper[name]}." if name in paper else ".")
    for settings in conditions:
        if history.get("task") not in (None, settings["task"]):
            yield f"Task: a model of {history['task']} is run on {settings['task']}."


def _of_condition(settings: Record, learned_online: bool) -> Iterator[str]:
    if settings["shift"]:
        metric = "learned online under the shift, then froze" if learned_online else "stayed fixed"
        yield f"Shifts: the paper gives no values, so these are ours, at severity {settings['severity']:g}."
        yield f"Under a shift F_phi {metric}; the paper's text keeps it fixed and its captions train it."
    if settings["shift_goal"]:
        yield "Goals: shifted too; the paper keeps them clean."
    if settings["split"] == "train":
        yield "Windows: from the train split, so the models may have seen their episodes."
    if settings["image_size"] != 224:
        yield f"Frames: {settings['image_size']} px; the paper has 224."
    if settings["goal_offset"] and settings["budget"] != 2 * settings["goal_offset"]:
        yield f"Budget: {settings['budget']} steps; the paper allows twice the offset."
