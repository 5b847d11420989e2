"""`register=True`: when a fixed camera has been knocked, warp its frames back onto the training scenery."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np

from tempo_datasets.errors import InputError
from tempo_datasets.formats.pictures import as_png, decoded
from tempo_datasets.frames import resize
from tempo_datasets.sensors import Sensors

SIDE, REACH, LARGEST = 64, 14, 224  # in pixels: of a fit, of its search, and of a frame that is warped
EDGE_BLURS, EDGE_LEVELS = (0.8, 2.5), 10.0  # two Gaussians, and the difference of theirs that saturates
TOLERANCES, RIDGE = np.geomspace(1, 0.1, 10), 1e-4  # of the rounds of a fit; a pull toward a plain slide
# Of an agreement: the least that shows a fixed camera, and what a move must keep of the usual, and gain.
LEAST, KEPT, GAIN = 0.4, 0.8, 0.1
MISFIT = 0.95  # the most that a move may leave of the difference in colours
IN_VIEW = 0.8  # the least share of the scenery's edges, by their norm, that counts in an agreement
STILL = 1 / 32  # in half frames: a smaller move is none
MOVED = (
    "A camera has moved since the agent's training. Its frames are warped back, which cannot restore what "
    "has left the picture. Put the camera back if you can."
)
Move = tuple[float, ...]  # in half frames: across, down, zoom, roll and two keystones
Moves = Mapping[int, Move]  # of the cameras that have moved, by their places
UNMOVED: Move = (0.0,) * 6


class Scenery:
    """One fixed camera's median training frame, and how well its edges usually agree with a frame's."""

    def __init__(self, picture: np.ndarray, usual: float, shape: Sequence[int]) -> None:
        self._picture, self._usual, self._edges = picture, usual, _edges(picture)
        self._aspect = shape[1] / shape[0]

    @classmethod
    def record_of(cls, frames: np.ndarray, shape: Sequence[int]) -> dict[str, Any]:
        """For a fingerprint. Empty where the training frames themselves look like a camera on the move."""
        picture = np.median(resize(frames, SIDE), axis=0).astype(np.uint8)
        scenery = cls(picture, 0, shape)
        agreements = [scenery._agreement(_edges(one), UNMOVED) for one in frames]
        scenery._usual = usual = round(float(np.quantile(agreements, 0.05)), 3)
        if usual < LEAST or any(scenery.move_of(one) != UNMOVED for one in frames):
            return {}
        return {"picture": base64.b64encode(as_png(picture)).decode(), "agreement": usual}

    @classmethod
    def of(cls, fingerprint: Mapping[str, Any]) -> "Scenery":
        try:
            picture = decoded(io.BytesIO(base64.b64decode(fingerprint["picture"])))
            return cls(picture, float(fingerprint["agreement"]), fingerprint["shape"])
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise InputError("This agent's scenery is damaged. Load it with register=False.") from error

    def move_of(self, picture: np.ndarray, before: Move = UNMOVED) -> Move:
        """The move `before`, unless another explains the picture clearly better."""
        edges = _edges(picture)
        if (agreement := self._agreement(edges, before)) >= self._usual:
            return before
        move = self._fitted(edges)
        if self._agreement(edges, move) < max(LEAST, KEPT * self._usual, agreement + GAIN):
            return before
        # By its edges alone, a thing may pass for a part of the scenery that has its shape.
        if self._misfit(picture, move) > MISFIT * self._misfit(picture, before):
            return before
        return move if np.linalg.norm(_flows(SIDE, self._aspect) @ move, axis=0).mean() > STILL else UNMOVED

    def restored(self, picture: np.ndarray, move: Move, other: Move) -> np.ndarray:
        """A square picture with its `move` undone, and scenery where that or the `other` sees nothing."""
        found, seen = self._warped(picture.astype(np.float32), move, cv2.INTER_CUBIC)
        seen &= self._places(len(picture), other)[1]
        scenery = resize(self._picture, len(picture)).astype(np.float32)
        # What stands in front of it is drawn on to the edge: the encoder has never seen an arm cut off.
        _, nearest = cv2.distanceTransformWithLabels(
            (~seen).astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        return (scenery + (found - scenery)[seen][nearest - 1]).round().clip(0, 255).astype(np.uint8)

    def _fitted(self, edges: np.ndarray) -> Move:
        """The best slide, refined by Lucas-Kanade. It is robust, since things that move are not scenery."""
        matches = cv2.matchTemplate(np.pad(edges, REACH), self._edges, cv2.TM_CCORR)
        move = np.pad((np.array(cv2.minMaxLoc(matches)[3]) - REACH) * 2 / SIDE, (0, 4))
        slopes = np.stack(np.gradient(self._edges, axis=(1, 0))) * SIDE / 2
        design = (slopes[..., None] * _flows(SIDE, self._aspect)).sum(0).reshape(-1, len(move))
        ridge = RIDGE * np.square(slopes).sum() * np.diag([1e-3, 1e-3, 1, 1, 1, 1])
        for tolerance in TOLERANCES:
            found, seen = self._warped(edges, tuple(move))
            errors = self._edges - found
            weighted = design.T * (seen / (1 + cv2.blur(errors**2, (3, 3)) / tolerance**2) ** 2).ravel()
            move += np.linalg.solve(weighted @ design + ridge, weighted @ errors.ravel() - ridge @ move)
        return tuple(move.tolist())

    def _agreement(self, edges: np.ndarray, move: Move) -> float:
        """The cosine of the scenery's edges and the picture's where it shows them, with the move undone."""
        found, seen = (edges, np.True_) if move == UNMOVED else self._warped(edges, move)
        # A small remnant of the scenery would match by chance.
        known = max(np.linalg.norm(self._edges * seen), IN_VIEW * np.linalg.norm(self._edges))
        return float((found * seen * self._edges).sum() / (np.linalg.norm(found * seen) * known + 1))

    def _misfit(self, picture: np.ndarray, move: Move) -> float:
        """The mean difference from the scenery's colours, whatever the exposure."""
        found, seen = self._warped(resize(picture, SIDE).astype(np.float32), move)
        found, known = found[seen], self._picture[seen]
        return float(np.abs(found * np.median((known + 1.0) / (found + 1), axis=0) - known).mean())

    def _warped(self, image: np.ndarray, move: Move, how: int = cv2.INTER_LINEAR) -> tuple[Any, np.ndarray]:
        """And which of its pixels the moved camera sees."""
        places, seen = self._places(len(image), move)
        return cv2.remap(image, places[0], places[1], how, borderMode=cv2.BORDER_REPLICATE), seen

    def _places(self, side: int, move: Move) -> tuple[np.ndarray, np.ndarray]:
        """Where the moved camera has each pixel, and whether that is in its picture."""
        places = (np.indices((side, side))[::-1] + _flows(side, self._aspect) @ move * side / 2).astype("f4")
        return places, ((places > -0.5) & (places < side - 0.5)).all(0)


class Registration:
    """Undoes the moves of the `fixed` cameras. Where none has moved, a frame stays exactly as it is."""

    def __init__(self, fixed: Mapping[int, Any], tiles: Sensors | None, side: int | None) -> None:
        self._sceneries = {place: Scenery.of(fingerprint) for place, fingerprint in fixed.items()}
        self._tiles, self._side = tiles, max(side or 0, LARGEST)

    def moves_of(self, frame: np.ndarray, before: Moves | None = None) -> Moves:
        pictures, before = self._pictures(frame), before or {}
        found = {
            place: scenery.move_of(pictures[place], before.get(place, UNMOVED))
            for place, scenery in self._sceneries.items()
        }
        if (moves := {place: move for place, move in found.items() if move != UNMOVED}) and not before:
            warnings.warn(MOVED, stacklevel=1)
        return moves

    def restored(
        self, frame: np.ndarray, moves: Moves | None = None, others: Moves | None = None
    ) -> np.ndarray:
        """With its `moves` undone, which by default are looked for.

        A goal also loses what the `others` hide from the agent, or the two could never look alike.
        """
        moves, others = self.moves_of(frame) if moves is None else moves, others or {}
        if not (moves or others):
            return frame
        frame = (frame if self._tiles else resize(frame, min(self._side, *frame.shape[:2]))).copy()
        pictures = self._pictures(frame)
        for place in {*moves, *others}:
            if (picture := pictures[place]).any():  # a goal may be the first camera's alone
                both = moves.get(place, UNMOVED), others.get(place, UNMOVED)
                picture[:] = self._sceneries[place].restored(picture, *both)
        return frame

    def _pictures(self, frame: np.ndarray) -> list[np.ndarray]:
        return list(self._tiles.pictures(frame).values()) if self._tiles else [frame]


def _edges(picture: np.ndarray) -> np.ndarray:
    """A difference of Gaussians, squashed so that a faint line counts about as much as a bright arm."""
    grey = cv2.cvtColor(resize(picture, SIDE).astype(np.float32), cv2.COLOR_RGB2GRAY)
    fine, coarse = (cv2.GaussianBlur(grey, (0, 0), blur) for blur in EDGE_BLURS)
    return np.tanh((fine - coarse) / EDGE_LEVELS)


@cache
def _flows(side: int, aspect: float) -> np.ndarray:
    """`(2, side, side, 6)`: where each part of a `Move` takes each pixel, as when a camera turns."""
    x, y = (np.indices((side, side))[::-1] + 0.5) * 2 / side - 1
    one, none = np.ones_like(x), np.zeros_like(x)
    flows = (one, none), (none, one), (x, y), (-y / aspect, x * aspect), (x * x, x * y), (x * y, y * y)
    return np.stack([np.stack(flow) for flow in flows], -1)
