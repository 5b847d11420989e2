"""A data set, opened for learning on a task."""

import warnings

from tempo_datasets import Dataset, InputError, Source, open_dataset
from tempo_datasets.sensors import TILE
from tempo_envs.diffusion_policy import as_gym_pusht, in_units_of
from tempo_envs.layouts import fitting_tasks, require_task, state_columns, stated_task
from tempo_envs.recorded import frame_error, of_task
from tempo_envs.registry import resolve

SAME_SCENE = 5.0  # the most that a stored frame differs from ours, of 255, if another renderer drew it


def task_of(dataset: Dataset, given: str | None) -> str | None:
    """None for data of no task that we can simulate, such as a real robot's."""
    if given is not None:
        return resolve(given).task.name
    if stated := stated_task(dataset):
        return stated
    errors = {
        task: error for task in fitting_tasks(dataset) if (error := _unlikeness(dataset, task)) < SAME_SCENE
    }
    if len(errors) > 1 and not dataset.frame_shape:
        raise InputError(f"{dataset.name} may be of {', '.join(errors)}. Name its task.")
    return min(errors, key=errors.__getitem__, default=None)


def open_for(source: Source, task: str | None, image_size: int = 224, frame_stride: int = 5) -> Dataset:
    """Checked against the task. Data with states alone gets frames of this size and stride."""
    dataset = open_dataset(source)
    if (stated := dataset.record.get("task")) and (
        task in (None, stated) or resolve(task).task.name == stated
    ):
        return dataset
    if task and resolve(task).task.name == "GymPushT":
        return as_gym_pusht(dataset)
    if (name := task_of(dataset, task)) is None:
        return dataset.scaled(
            max(image_size, TILE)
        )  # one side for all small models, which then share a cache
    if dataset.restores_exactly:  # it needs no simulator, which may need an extra
        require_task(dataset, name, dataset.action_dim)
        return dataset
    # A benchmark's files may have the columns of one of our tasks, and no window is cut from them.
    if (
        task is not None
        and not resolve(name).task.step_limit
        and not state_columns(in_units_of(name, dataset), name)
    ):
        require_task(dataset, name, dataset.action_dim, task_of(dataset, None))
    view = {"image_size": image_size, "frame_stride": frame_stride, "render_quality": "light"}
    return of_task(dataset, resolve(task or name).task.make_simulator(**view))


def _unlikeness(dataset: Dataset, task: str) -> float:
    """Infinite if its states cannot occur in the task, or the task's simulator is not installed."""
    try:
        with (
            resolve(task).task.make_simulator(render_quality="light") as simulator,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Renderer mismatch")
            error = frame_error(of_task(dataset, simulator), simulator)
        return error
    except InputError:
        return float("inf")
