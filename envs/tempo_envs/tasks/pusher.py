"""A scripted pusher: it picks the push that best moves a block to its target, walks round, and makes it."""

import numpy as np
import shapely
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from tempo_envs.tasks.angles import angle_between, rotation

CELL, REACH = 6.0, 200.0  # the grid that it finds its way on, in the block's frame
CONTACT_SPACING, CLEARANCE, STANDOFF = 8.0, 7.0, 12.0
TURN_LENGTH = 60.0  # px that a radian of error counts as
LONGEST_PUSH, PUSH_OVERHEAD, WALK_COST = 60.0, 25.0, 0.25
LOOKAHEAD, IN_LINE = 2, 7.0
WALK_SPEED, PUSH_SPEED, LEAST_PUSH = 34.0, 18.0, 6.0  # how far ahead it aims, in px


class Pusher:
    """For one block shape. Contacts have no friction and blocks no momentum, so a push's effect is known."""

    def __init__(
        self, outline: shapely.Polygon, centre: np.ndarray, gyration: float, radius: float, arena: float
    ) -> None:
        self._centre, self._arena = centre, arena
        touches, normals = _contacts(outline, radius)
        stands = touches - STANDOFF * normals
        room = shapely.distance(outline, shapely.points(stands)) > radius + CLEARANCE
        self._touches, self._normals, self._stands = touches[room], normals[room], stands[room]

        arms = self._touches - centre
        lever = arms[:, 0] * self._normals[:, 1] - arms[:, 1] * self._normals[:, 0]
        twists = np.column_stack([self._normals, TURN_LENGTH * lever / gyration**2])
        self._twists = twists / (1 + (lever / gyration) ** 2)[:, None]  # for each px of push

        axis = np.arange(-REACH, REACH, CELL)
        cells = centre + np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        self._cells = KDTree(cells[shapely.distance(outline, shapely.points(cells)) > radius + CLEARANCE])
        steps = self._cells.sparse_distance_matrix(self._cells, 2.3 * CELL).tocsr()
        self._walks, self._next = dijkstra(
            steps, indices=self._cells.query(self._stands)[1], return_predecessors=True
        )

    def move(self, agent: np.ndarray, pose: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Where to aim, from the agent, in px. Poses are x, y and angle."""
        turn = rotation(pose[2])
        at = (agent - pose[:2]) @ turn
        shift = (target[:2] + rotation(target[2]) @ self._centre - pose[:2]) @ turn - self._centre
        error = np.append(shift, TURN_LENGTH * angle_between(pose[2], target[2]))

        pushes = (self._twists @ error / np.square(self._twists).sum(1)).clip(0, LONGEST_PUSH)
        gains = np.linalg.norm(error) - np.linalg.norm(error - pushes[:, None] * self._twists, axis=1)
        cell = self._cells.query(at)[1]
        to_touch = self._touches - at
        ahead = (to_touch * self._normals).sum(1)
        aside = to_touch - ahead[:, None] * self._normals
        in_line = (np.linalg.norm(aside, axis=1) < IN_LINE) & (np.abs(ahead) < 2 * STANDOFF)
        effort = PUSH_OVERHEAD + pushes + WALK_COST * np.where(in_line, 0, self._walks[:, cell] + STANDOFF)
        in_view = np.abs(pose[:2] + self._stands @ turn.T - self._arena / 2).max(1) < self._arena / 2 - 10
        best = np.argmax(in_view * gains / effort)

        if in_line[best]:
            depth = np.clip(ahead[best] + pushes[best], LEAST_PUSH, PUSH_SPEED)
            return turn @ (aside[best] + depth * self._normals[best])
        for _ in range(LOOKAHEAD):
            cell = cell if self._next[best, cell] < 0 else self._next[best, cell]
        left = self._walks[best, cell]
        way = (self._cells.data[cell] if left else self._stands[best]) - at
        length = float(np.linalg.norm(way)) + 1e-9
        return turn @ way * min(WALK_SPEED, length + left) / length


def _contacts(outline: shapely.Polygon, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the agent's centre can touch each face, and the direction in which it then pushes."""
    corners = np.array(shapely.geometry.polygon.orient(outline.simplify(0.01)).exterior.coords)
    touches, normals = [], []
    for start, face in zip(corners, np.diff(corners, axis=0), strict=False):
        length = np.linalg.norm(face)
        inward = np.array([-face[1], face[0]]) / length
        for along in np.arange(CONTACT_SPACING, length - CONTACT_SPACING / 2, CONTACT_SPACING):
            touches.append(start + face * along / length - radius * inward)
            normals.append(inward)
    return np.array(touches), np.array(normals)
