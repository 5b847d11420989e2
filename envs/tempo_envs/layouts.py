"""Which columns of other people's data hold each task's state, and so which task a data set is of."""

from typing import NamedTuple

from tempo_datasets.dataset import STATE, Dataset
from tempo_datasets.errors import InputError
from tempo_envs.diffusion_policy import in_units_of

_JOINTS = ("qpos", "qvel")


class Layout(NamedTuple):
    action_dim: int
    state_width: int
    spellings: tuple[tuple[str, ...], ...]  # columns that, joined, are the simulator's state


LAYOUTS = {
    "TwoRoom": Layout(2, 2, (("pos_agent",), ("proprio",), (STATE,))),
    "PushT": Layout(2, 7, ((STATE,),)),
    "Reacher": Layout(2, 4, (_JOINTS,)),
    "PointMazeMedium": Layout(2, 4, (_JOINTS,)),
    "PointMazeLarge": Layout(2, 4, (_JOINTS,)),
    "AntUMaze": Layout(8, 29, (_JOINTS, ("achieved_goal", "observation"))),
    "Cube": Layout(5, 41, (_JOINTS,)),
    "Scene": Layout(5, 51, ((*_JOINTS, "button_states"),)),
}


def state_columns(dataset: Dataset, task: str) -> tuple[str, ...] | None:
    if (layout := LAYOUTS.get(task)) is None or layout.action_dim != dataset.action_dim:
        return None
    present = (names for names in layout.spellings if set(names) <= set(dataset.widths))
    return next(
        (names for names in present if sum(map(dataset.widths.__getitem__, names)) == layout.state_width),
        None,
    )


def stated_task(dataset: Dataset) -> str | None:
    """The task that a data set's record, or its published name, says that it is of."""
    published = dataset.record.get("published", "")
    return dataset.record.get("task") or next(
        (one for one in LAYOUTS if published.endswith(f"/{one.lower()}")), None
    )


def fitting_tasks(dataset: Dataset) -> list[str]:
    """Those whose columns it has. A robot's data may have them too."""
    if dataset.restores_exactly or dataset.record.keys() & {"sensors", "targets_of"}:
        return []
    return [task for task in LAYOUTS if state_columns(in_units_of(task, dataset), task)]


def require_task(dataset: Dataset, task: str, action_dim: int, found: str | None = None) -> None:
    if (found := found or stated_task(dataset)) not in (None, task):
        raise InputError(f"{dataset.name} holds episodes of {found}, not of {task}. Set the task to match.")
    if dataset.action_dim not in (0, action_dim):
        raise InputError(
            f"{dataset.name} is of another task: its actions have {dataset.action_dim} axes, and those of "
            f"{task} have {action_dim}."
        )


def require_states(dataset: Dataset, task: str) -> tuple[str, ...]:
    dataset.require("action")
    if names := state_columns(dataset, task):
        return names
    if task not in LAYOUTS:
        raise InputError(f"{dataset.name} has no state and seed columns to restore. Use `tempo collect`.")
    wanted = " or ".join(" with ".join(names) for names in LAYOUTS[task].spellings)
    found = ", ".join(f"{name} ({width})" for name, width in dataset.widths.items()) or "no other columns"
    raise InputError(
        f"To restore a state of {task}, {dataset.name} needs the column {wanted}, with "
        f"{LAYOUTS[task].state_width} values a row in all. It has {found}."
        + (f" Is it of {' or '.join(others)}, not of {task}?" if (others := fitting_tasks(dataset)) else "")
    )
