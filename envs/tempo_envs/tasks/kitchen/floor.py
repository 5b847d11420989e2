"""A grid over the floor, made from the fixtures' footprints, and the shortest ways across it."""

from collections.abc import Iterable

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

CELL = 0.05
TURNING_ROOM = 0.5  # the base's corners sweep 0.43 m, and handles stick out of a footprint
NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (1, -1))


class FloorGrid:
    """A cell is free if the base can turn on it. Each shape is given by points, and is their convex hull."""

    def __init__(self, floors: Iterable[np.ndarray], footprints: Iterable[np.ndarray]) -> None:
        self._open = _union(floors).difference(_union(footprints))
        left, bottom, right, top = self._open.bounds
        cells = np.stack(np.meshgrid(np.arange(left, right, CELL), np.arange(bottom, top, CELL)), axis=-1)
        free = self.clearance(cells) >= TURNING_ROOM
        self._places = cells[free]
        number = np.pad(np.where(free, free.cumsum().reshape(free.shape) - 1, -1), 1, constant_values=-1)
        pairs = np.concatenate(
            [np.stack([number, np.roll(number, step, (0, 1))], axis=-1).reshape(-1, 2) for step in NEIGHBOURS]
        )
        ends, other_ends = pairs[(pairs >= 0).all(1)].T
        lengths = np.linalg.norm(self._places[ends] - self._places[other_ends], axis=1)
        self._edges = coo_array((lengths, (ends, other_ends)), shape=(len(self._places),) * 2).tocsr()

    def clearance(self, places: np.ndarray) -> np.ndarray:
        """The distance to the nearest fixture or edge of the floor, and 0 past one."""
        points = shapely.points(places)
        return shapely.distance(self._open.boundary, points) * shapely.contains(self._open, points)

    def way(self, start: np.ndarray, end: np.ndarray) -> np.ndarray | None:
        """Free cells, from the one nearest `start` to the one nearest `end`. None if no way joins them."""
        if not len(self._places):
            return None
        first, last = (int(np.linalg.norm(self._places - one, axis=1).argmin()) for one in (start, end))
        distances, onward = dijkstra(self._edges, directed=False, indices=last, return_predecessors=True)
        if np.isinf(distances[first]):
            return None
        cells = [first]
        while cells[-1] != last:
            cells.append(onward[cells[-1]])
        return self._places[cells]


def _union(shapes: Iterable[np.ndarray]) -> shapely.Geometry:
    return shapely.union_all([shapely.MultiPoint(points[:, :2]).convex_hull for points in shapes])
