"""Telling a dead camera from a scene that stands still."""

import numpy as np

from tempo_datasets.errors import InputError
from tempo_datasets.frames import resize

SIDE, FLAT, DARK = 32, 8, 24  # a blank thumbnail's colours lie within FLAT of each other, or under DARK
# A picture may repeat for so many blocks, since a camera may be slower than the loop.
NOISY_BLOCKS, NOISELESS_BLOCKS = 2, 3
STUCK_BLOCKS = 20  # a blocked robot that is held changes no picture, so that hold would never end
GRAINY_SHARE, GRAIN_SAMPLES, GRAINY_STEPS = 0.25, 4096, 3


class CameraWatch:
    """Follows one camera's pictures from step to step."""

    def __init__(self, block: int) -> None:
        self._block, self._repeats, self._grainy_steps, self._stuck = block, 0, 0, 0
        self._picture, self._change, self._unseen = np.zeros(0), np.zeros(0), np.zeros(())

    def fault(self, picture: np.ndarray, move: np.ndarray) -> str | None:
        """What is wrong, in words. `move` is what the robot was last told, as a share of a usual block's."""
        if np.array_equal(picture, self._picture):
            self._repeats, self._unseen = self._repeats + 1, self._unseen + move
        else:
            self._see(picture)
        small = resize(picture, max(1, min(SIDE, len(picture) // 2))).reshape(-1, 3)
        if np.ptp(small, axis=0).max() < FLAT or small.max() < DARK:
            return "is blank"
        blocks = self._repeats // self._block
        if self._grainy_steps >= GRAINY_STEPS and blocks >= NOISY_BLOCKS:  # it never gives one picture twice
            return "has frozen"
        unseen = blocks >= NOISELESS_BLOCKS and np.abs(self._unseen).max() >= 1
        self._stuck = self._stuck + 1 if unseen else 0
        if self._stuck > STUCK_BLOCKS * self._block:
            raise InputError(
                f"The picture has not changed for {self._repeats} steps, though the robot was told to move. "
                "Check the camera, or free the robot, and call controller.reset()."
            )
        return "has frozen, or the robot is blocked" if unseen else None

    def _see(self, picture: np.ndarray) -> None:
        if picture.shape == self._picture.shape:
            every = picture.size // GRAIN_SAMPLES | 1
            change = picture.ravel()[::every].astype(float) - self._picture.ravel()[::every]
            # Noise touches much of the picture and undoes itself, where motion goes on.
            if change.shape == self._change.shape:
                grainy = (change != 0).mean() > GRAINY_SHARE and change @ self._change < 0
                self._grainy_steps = min(max(self._grainy_steps + (1 if grainy else -1), 0), 2 * GRAINY_STEPS)
            self._change = change
        self._repeats, self._unseen, self._picture = 0, np.zeros(()), picture.copy()
