"""Goals as people have them: one picture, any of several, or several in order."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, Self

import numpy as np

from tempo_datasets import open_dataset
from tempo_datasets.dataset import PIXELS
from tempo_datasets.errors import InputError, require_at_most, require_whole

MOST_PICTURES = 256  # in one goal


class AnyOf:
    """Examples of one finished state. What differs between them, such as where the arm is, does not count.

    Example:
        >>> len(AnyOf(np.zeros((3, 64, 64, 3), np.uint8)).images)
        3

    Args:
        images: Frames, paths of image files, or observations of an agent with several sensors.
    """

    def __init__(self, images: Iterable[Any]) -> None:
        self.images = _listed("AnyOf", images)
        if any(isinstance(one, AnyOf | InOrder) for one in self.images):
            raise InputError("AnyOf takes pictures. For several steps, put each AnyOf in an InOrder.")


class InOrder:
    """Goals to reach one after another. The agent moves on when it judges that it has reached one.

    Args:
        goals: Each is whatever `AnyOf` takes as an example, or an `AnyOf`.
    """

    def __init__(self, goals: Iterable[Any]) -> None:
        given = _listed("InOrder", goals)
        self.goals: tuple[Any, ...] = tuple(
            step for one in given for step in (one.goals if isinstance(one, InOrder) else [one])
        )
        count = sum(len(one.images) if isinstance(one, AnyOf) else 1 for one in self.goals)
        require_at_most(MOST_PICTURES, **{"The number of a goal's pictures": count})

    @classmethod
    def from_video(cls, path: str | PathLike[str], every: int = 25) -> Self:
        """Every so many-th frame of a demonstration in the agent's own view, counted from its last."""
        require_whole(1, every=every)
        if len(video := open_dataset(path)) != 1:
            raise InputError(f"{path} holds {len(video)} episodes. Give one video.")
        video.require(PIXELS)
        last = int(video.lengths[0]) - 1
        first = last % every or min(every, last)
        if (count := (last - first) // every + 1) > MOST_PICTURES:
            raise InputError(f"{path} would give {count} goals, of at most {MOST_PICTURES}. Raise every=.")
        with video.reading() as read:
            return cls(read(PIXELS, 0, slice(first, last + 1, every)))


def _listed(name: str, given: Any) -> tuple[Any, ...]:
    """Copies, since a camera's driver may write its next frame into the same array."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable) or getattr(given, "ndim", 4) != 4:
        raise InputError(f"{name} takes a list, as in {name}([first, second]).")
    if not (listed := tuple(map(_copied, given))):
        raise InputError(f"{name} needs at least one picture.")
    require_at_most(MOST_PICTURES, **{"The number of a goal's pictures": len(listed)})
    return listed


def _copied(one: Any) -> Any:
    if isinstance(one, Mapping):
        return {name: _copied(value) for name, value in one.items()}
    return one.copy() if isinstance(one, np.ndarray) else one.clone() if hasattr(one, "clone") else one
