"""Diffusion Policy's Push-T recordings, in the units of our Push-T or as gym-pusht shows them."""

import numpy as np

from tempo_datasets.dataset import ACTION, PIXELS, STATE, Dataset, Read
from tempo_datasets.errors import InputError
from tempo_datasets.formats.boundaries import labelled
from tempo_datasets.views import Offsets, Tiled, View

PUSHER = "agent_pos"
ACTION_SCALE = 100  # pixels, in which their actions are absolute targets, to one of ours
# The simulator's controller: its two gains, its time step, and the time steps in an env step.
STIFFNESS, DAMPING, DT, SUBSTEPS = 100, 20, 0.01, 10


def in_units_of(task: str, dataset: Dataset) -> Dataset:
    """`dataset` as it is, unless it has their layout and the task is Push-T."""
    states = [one for one in labelled(dataset.widths, (STATE,)) if dataset.widths[one] == 5]
    if task != "PushT" or not states or dataset.action_dim != 2 or dataset.frame_stride != 1:
        return dataset
    return PushTRecordings(dataset, states[0]) if dataset.actions([0]).max(initial=0) > 2 else dataset


def as_gym_pusht(dataset: Dataset) -> Dataset:
    """The frames, the pusher's position and no more of the state, with the targets as offsets from that."""
    states = [one for one in labelled(dataset.widths, (STATE, PUSHER)) if dataset.widths[one] in (2, 5)]
    if not states or dataset.action_dim != 2 or dataset.frame_shape[:2] != (96, 96):
        raise InputError(
            f"{dataset.name} is not of GymPushT, which takes frames of 96 px, targets of 2 axes, and a state "
            "that begins with the pusher's position. Give Diffusion Policy's or LeRobot's Push-T."
        )
    shown = Tiled([Offsets(PusherAlone(dataset, states[0]), PUSHER)], [PUSHER], [PIXELS])
    shown.record["task"] = "GymPushT"
    return shown


class PusherAlone(View):
    def __init__(self, source: Dataset, states: str) -> None:
        super().__init__(source)
        self._states, self.widths = states, {PUSHER: 2}

    def _read(self, source: Read, column: str, index: int, rows: slice) -> np.ndarray:
        if column == PUSHER:
            return source(self._states, index, rows)[:, :2]
        return source(column, index, rows)


class PushTRecordings(View):
    """Its actions are relative to the agent, and its states have the agent's velocity, which theirs lack."""

    def __init__(self, source: Dataset, states: str) -> None:
        super().__init__(source)
        self._states, self.widths = states, {STATE: 7}
        label = source.sources.get(ACTION) or ACTION
        self.sources = {**source.sources, ACTION: f"{label}, converted"}
        self.note(
            f"Its absolute targets are converted to offsets from the pusher, in units of {ACTION_SCALE} px, "
            "which is what Push-T takes."
        )

    def _read(self, source: Read, column: str, index: int, rows: slice) -> np.ndarray:
        if column not in (ACTION, STATE):
            return source(column, index, rows)
        states = source(self._states, index, slice(0, self.lengths[index])).astype(np.float64)
        moves = source(ACTION, index, slice(0, len(states) - 1)) - states[:-1, :2]
        return (moves / ACTION_SCALE if column == ACTION else np.hstack([states, _velocities(moves)]))[rows]


def _velocities(moves: np.ndarray) -> np.ndarray:
    """The agent is kinematic, so its controller alone decides them."""
    found = [np.zeros(2)]
    for left in moves:
        velocity = found[-1]
        for _ in range(SUBSTEPS):
            velocity = velocity + DT * (STIFFNESS * left - DAMPING * velocity)
            left = left - DT * velocity
        found.append(velocity)
    return np.stack(found)
