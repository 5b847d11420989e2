"""The episodes that a report can play. They are kept within a size, failures first."""

import base64
import heapq
from itertools import count
from pathlib import Path
from typing import Any

MOST_BYTES = 20 * 2**20
PICTURES = ("frames", "imagined")
Place = tuple[str, str, int]  # a condition, an arm and a window


class Films:
    """Among equals, the earlier window stays, so that every arm and condition keeps its share."""

    def __init__(self) -> None:
        self._heap: list[tuple[bool, int, int, Place, dict[str, Any]]] = []
        self._bytes, self._order = 0, count()

    def add(self, place: Place, failed: bool, film: dict[str, Any]) -> None:
        film = {name: base64.b64decode(part) if name in PICTURES else part for name, part in film.items()}
        heapq.heappush(self._heap, (failed, -place[2], -next(self._order), place, film))
        self._bytes += _size(film)
        while self._bytes > MOST_BYTES:
            self._bytes -= _size(heapq.heappop(self._heap)[-1])

    def write(self, folder: Path) -> dict[Place, dict[str, Any]]:
        """Write the pictures under `folder`, and give each film with their paths in place of them."""
        written = {}
        for number, (*_, place, film) in enumerate(sorted(self._heap, reverse=True)):
            paths = {name: f"films/{number}-{name}.jpg" for name in PICTURES if name in film}
            (folder / "films").mkdir(exist_ok=True)
            for name, path in paths.items():
                (folder / path).write_bytes(film[name])
            written[place] = film | paths
        return written


def _size(film: dict[str, Any]) -> int:
    return sum(len(film.get(name, b"")) for name in PICTURES)
