"""A data set, opened for learning on a task."""

from tempo_datasets import Dataset, InputError, Source, open_dataset
from tempo_envs.layouts import likely_tasks, require_task
from tempo_envs.recorded import of_task
from tempo_envs.registry import resolve


def task_of(dataset: Dataset, given: str | None) -> str | None:
    """None for data of no task that we can simulate, such as a real robot's."""
    if given is not None:
        return resolve(given).task.name
    if len(likely := likely_tasks(dataset)) > 1:
        raise InputError(f"{dataset.name} may be of {', '.join(likely)}. Say which, with --task (task=).")
    return next(iter(likely), None)


def open_for(source: Source, task: str | None, image_size: int = 224, frame_stride: int = 5) -> Dataset:
    """Checked against the task. Data with states alone gets frames of this size and stride."""
    dataset = open_dataset(source)
    if task is not None and task == dataset.record.get("task"):
        return dataset
    if task is None and (
        dataset.restores_exactly or (dataset.frame_shape and len(likely_tasks(dataset)) > 1)
    ):
        return dataset
    if (name := task_of(dataset, task)) is None:
        return dataset
    if dataset.restores_exactly:  # it needs no simulator, which may need an extra
        require_task(dataset, name, dataset.action_dim)
        return dataset
    view = {"image_size": image_size, "frame_stride": frame_stride, "render_quality": "light"}
    return of_task(dataset, resolve(task or name).task.make_simulator(**view))
