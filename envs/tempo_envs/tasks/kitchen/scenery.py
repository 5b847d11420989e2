"""What is stored of an episode's scene, as JSON: enough to build the same kitchen again."""

import json
from dataclasses import asdict, dataclass
from pathlib import PureWindowsPath
from typing import Self

from tempo_datasets.errors import InputError, require_version, require_whole

FORMAT_VERSION = 1
POSE_WIDTH = 7


@dataclass(frozen=True)
class Scenery:
    layout: int
    style: int
    seed: int
    objects: dict[str, str]  # each one's model, by its place in RoboCasa's library
    poses: dict[str, list[float]]  # the position and quaternion of each fixture, and of the robot's mount
    census: list[float]  # figures that change with the assets

    def __post_init__(self) -> None:
        require_whole(0, layout=self.layout, style=self.style, seed=self.seed)
        for path in map(PureWindowsPath, self.objects.values()):  # which takes either kind of slash
            if path.anchor or ".." in path.parts:
                raise InputError(f"A stored scene names {path.as_posix()}, outside RoboCasa's library.")
        if any(len(pose) != POSE_WIDTH for pose in self.poses.values()):
            raise _damaged()

    def text(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            fields = json.loads(text)
            require_version("A stored scene", fields.pop("format_version"), FORMAT_VERSION)
            return cls(**fields)
        except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
            raise _damaged() from error


def _damaged() -> InputError:
    return InputError("An episode's stored scene is damaged. Collect the data set again.")
