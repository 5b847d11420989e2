"""LeRobot's folders, versions 2 and 3, read without the lerobot package and without the Hub."""

from tempo_datasets.formats.lerobot.data import LeRobotData
from tempo_datasets.formats.lerobot.layout import is_lerobot

__all__ = ["LeRobotData", "is_lerobot"]
