"""A log of numbers for TensorBoard."""

import threading
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter


class Board(SummaryWriter):
    """A `SummaryWriter` that reports a full disk once, to its caller, and not also from its thread.

    TensorBoard hides what earlier runs in `folder` logged from `purge_step` on.
    """

    def __init__(self, folder: Path, purge_step: int | None = None) -> None:
        if threading.excepthook is threading.__excepthook__:
            threading.excepthook = _report_unless_the_writers
        super().__init__(str(folder), purge_step=purge_step)


def _report_unless_the_writers(failure: threading.ExceptHookArgs) -> None:
    if not type(failure.thread).__module__.startswith("tensorboard."):
        threading.__excepthook__(failure)
