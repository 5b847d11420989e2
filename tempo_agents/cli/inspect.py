from dataclasses import dataclass
from pathlib import Path

import tyro

from tempo_agents.cli.common import next_run
from tempo_agents.experiments.inspection import describe, write_sheet
from tempo_datasets import open_dataset
from tempo_datasets.errors import require_between
from tempo_datasets.files import atomic, require_free
from tempo_datasets.names import listed
from tempo_datasets.sensors import Sensors
from tempo_envs.simulator import MAX_IMAGE_SIZE
from tempo_envs.task_data import open_for, task_of


@dataclass(frozen=True)
class Command:
    """Say what was understood of a data set, and draw some of its frames as a model will see them."""

    dataset: tyro.conf.Positional[str]
    """A data set in any format. PATH#NAME picks a camera, and PATH#A,B several columns."""
    task: str | None = None
    """The task that it is of. By default we look for one that fits it."""
    model_image_size: int = 32
    """The side that each camera's frames are averaged down to."""
    out: Path | None = None
    """The PNG file to write. By default a new one under runs/."""
    overwrite: bool = False
    """Replace the file if it exists."""

    def run(self, command: str) -> None:
        require_between(1, MAX_IMAGE_SIZE, model_image_size=self.model_image_size)
        out, data = self.out or next_run("inspect", ".png"), open_dataset(self.dataset)
        require_free(out, self.overwrite)
        if task := task_of(data, self.task):  # training may then convert its actions, or draw its frames
            data = open_for(data, self.task or task, self.model_image_size)
        print(*describe(data, task), sep="\n")
        across = Sensors(**data.record["sensors"]).across if "sensors" in data.record else 1
        if data.frame_shape:
            with atomic(out, overwrite=self.overwrite) as draft:
                black = write_sheet(data, across * self.model_image_size, draft)
            if black:
                print(
                    f"Black in every frame drawn: episode {listed(black)}. If the camera was off, remove it."
                )
            print(f"Wrote {out}: some episodes at {self.model_image_size} px, a row each.")
