"""An exported agent with the guards of tempo-agents' `Controller`. It needs neither torch nor LeRobot."""

import json
import logging
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

logger = logging.getLogger(__name__)
FORMAT_VERSION = 1
SIDE, FLAT, DARK = 32, 8, 24  # a blank thumbnail's colours lie within FLAT of each other, or under DARK
NOISY_BLOCKS, NOISELESS_BLOCKS = 2, 3  # for which a picture may repeat
GRAINY_SHARE, GRAIN_SAMPLES, GRAINY_STEPS = 0.25, 4096, 3
TARGET_MOVE = 0.25  # of the spread of absolute targets, which counts as a usual block's move


class Exported:
    """The file that `tempo export` wrote."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the cameras need the other cores more
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            self.about = json.loads(self.session.get_modelmeta().custom_metadata_map["tempo"])
        except Exception as error:  # onnxruntime's errors have no narrower base
            raise ValueError(f"{path} is no file from `tempo export`: {error}") from error
        if self.about["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{path} is of a later version. Upgrade lerobot_policy_tempo.")

    def checked(self, goal: np.ndarray | None, hold: str | None) -> tuple[np.ndarray, str]:
        """The goal's pictures and the way to hold still, which by default are the agent's own."""
        if goal is None and not self.about["has_goal"]:
            raise ValueError("This agent has no goal of its own. Give a picture with --policy.goal.")
        if hold not in (None, "zero", "repeat") or not (hold := hold or self.about["hold"]):
            raise ValueError(
                "Say how to hold the robot still: --policy.hold=zero if its actions are velocities or "
                "offsets, or --policy.hold=repeat if they are absolute targets."
            )
        hold = "position" if hold == "zero" and self.about["position"] else hold
        return np.zeros((0, 0, 0, 3), np.uint8) if goal is None else goal, hold


class CameraWatch:
    """Tells a dead camera from a scene that stands still."""

    def __init__(self, block: int) -> None:
        self._block, self._repeats, self._grainy_steps = block, 0, 0
        self._picture, self._change, self._unseen = np.zeros(0), np.zeros(0), np.zeros(())

    def fault(self, picture: np.ndarray, move: np.ndarray) -> str | None:
        """`move` is what the robot was last told, as a share of a usual block's."""
        if np.array_equal(picture, self._picture):
            self._repeats, self._unseen = self._repeats + 1, self._unseen + move
        else:
            self._see(picture)
        side = max(1, min(SIDE, len(picture) // 2))
        small = cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA).reshape(-1, 3)
        if np.ptp(small, axis=0).max() < FLAT or small.max() < DARK:
            return "is blank"
        blocks = self._repeats // self._block
        if self._grainy_steps >= GRAINY_STEPS and blocks >= NOISY_BLOCKS:
            return "has frozen"
        unseen = blocks >= NOISELESS_BLOCKS and np.abs(self._unseen).max() >= 1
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


class Driver:
    """One robot's episode. `reason` says why the last step held it still, if it did."""

    def __init__(self, agent: Exported, goal: np.ndarray, hold: str, seed: int) -> None:
        self._session, self._about, self._goal, self._hold = agent.session, agent.about, goal, hold
        self._rng, self._memory = np.random.default_rng(seed), np.zeros(0, np.float32)
        self._watches = {name: CameraWatch(agent.about["block"]) for name in agent.about["cameras"]}
        self._last: np.ndarray | None = None
        self._held_at: np.ndarray | None = None
        self._move = np.zeros(())
        self.reason: str | None = None

    def step(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        """The action for the file's sensors: uint8 frames and float32 vectors."""
        about, wrong = self._about, self._wrong_value(seen)
        position = None if wrong else seen.get(about["position"])
        dead = [
            f"the picture from {name} {fault}"
            for name, watch in self._watches.items()
            if (fault := watch.fault(seen[name], self._move))
        ]
        before, self.reason = self.reason, wrong or next(iter(dead), None)
        if self.reason:
            if not before:
                logger.warning("Holding the robot still: %s.", self.reason)
            # What was planned rests on a bad observation, so it starts afresh once the fault is gone.
            self._memory, self._move, self._last = self._memory[:0], np.zeros(()), self._still(position)
            return self._last.copy()
        noise = self._rng.standard_normal(about["noise"], np.float32)
        given = {**seen, "goal": self._goal, "memory": self._memory, "noise": noise}
        action, self._memory = self._session.run(None, given)
        if position is not None or self._hold == "zero":
            offset = action if position is None else action - position
            self._move = offset / np.array(about["actions"]["std"]) / about["block"]
        elif self._last is not None:
            self._move = (action - self._last) / np.array(about["actions"]["std"]) / TARGET_MOVE
        self._last, self._held_at = action, None
        return action.copy()

    def _wrong_value(self, seen: dict[str, np.ndarray]) -> str | None:
        for name in self._about["vectors"]:
            low, high = self._about["ranges"].get(name, (-np.inf, np.inf))
            if not (np.isfinite(seen[name]) & (low <= seen[name]) & (seen[name] <= high)).all():
                return f"{name} is outside its recorded range"
        return None

    def _still(self, position: np.ndarray | None) -> np.ndarray:
        stats = self._about["actions"]
        if self._hold == "zero":
            (output, _) = self._session.get_outputs()
            return np.zeros(output.shape, np.int64 if stats["discrete"] else np.float32)
        if position is not None and (self._hold == "position" or self._last is None):
            # A target that followed the position would let a loaded arm sink, and a far one make it jump.
            reach = np.abs([stats["low"], stats["high"]]).max(0)
            if self._held_at is None or (np.abs(self._held_at - position) > reach).any():
                self._held_at = position.copy()
            return self._held_at
        if self._last is None:
            raise ValueError(f"At the first step {self.reason}, so there is nowhere known to hold the robot.")
        return self._last
