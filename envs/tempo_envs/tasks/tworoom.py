"""TwoRoom: a dot, two rooms and one door, on stable-worldmodel's simulator."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tempo_datasets.errors import require_between, require_choice
from tempo_envs.simulator import Simulator, Snapshot, Window

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "ale-py not found")
    from stable_worldmodel.envs.two_room import ExpertPolicy, TwoRoomEnv

SUCCESS_DISTANCE = 16.0
EXPERT_NOISE = 2.0
SPEED = 5.0
WALL_X, WALL_HALF_WIDTH = 112.0, 5.0
DOOR_REACH = 15.75  # from the door's centre to the last y at which the dot passes
FLOOR = (14.0, 210.0)
UNSHIFTED = {"radius": 7.0, "door": 49.0}
# shift: the factor, its value at severity 1, and the highest severity that the simulator can hold
FACTOR_SHIFTS = {"larger_agent": ("radius", 12.0, 1.4), "door_moved": ("door", 175.0, 1.15)}


class TwoRoom(Simulator):
    name = "TwoRoom"
    episode_steps = 100

    def __init__(self, **view: Any) -> None:
        super().__init__(**view)
        self._build()
        self.action_space = self._room.action_space

    def _build(self) -> None:
        self._room = TwoRoomEnv()
        self._expert = ExpertPolicy()
        self._expert.set_env(self._room)
        self._built_with: dict[str, float] | None = None

    def begin(self, seed: int) -> None:
        # The published data has start and target in opposite rooms; the simulator no longer sees to that.
        rng = np.random.default_rng(seed)
        start = _draw_position(rng)
        target = _draw_position(rng)
        while (target[0] < WALL_X) == (start[0] < WALL_X):
            target = _draw_position(rng)
        self._place(start)
        self._room.target_position = torch.tensor(target)

    def restore(self, snapshot: Snapshot) -> bool:
        return self._place(snapshot.state)

    def _place(self, position: np.ndarray) -> bool:
        factors = {**UNSHIFTED, **self.factors}
        if factors != self._built_with:
            values = {
                "agent.radius": np.array([factors["radius"]], dtype=np.float32),
                "door.position": np.full(3, round(factors["door"])),
            }
            with _one_thread():
                self._room.reset(seed=0, options={"variation": (), "variation_values": values})
            self._built_with = factors
        # Starts may overlap the border even unshifted, so only what the shift adds counts as a move.
        valid = _nearest_valid(position, **factors)
        adjusted = not np.array_equal(valid, _nearest_valid(position, **UNSHIFTED))
        self._room.agent_position = torch.tensor(valid if adjusted else position, dtype=torch.float32)
        return adjusted

    def advance(self, action: np.ndarray) -> bool:
        return bool(self._room.step(action)[2])

    def draw(self) -> np.ndarray:
        with _one_thread():
            return self._room.render()

    def state(self) -> np.ndarray:
        return self._room.agent_position.numpy().copy()

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """In pixels."""
        return float(np.linalg.norm(state - goal_state))

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return self.error(state, goal_state) < SUCCESS_DISTANCE

    def allows(self, state: np.ndarray) -> bool:
        return bool(FLOOR[0] <= state.min() and state.max() <= FLOOR[1])

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        heading = self._expert.get_action({"state": self.state(), "goal_state": self._target()})
        return heading + rng.normal(0.0, EXPERT_NOISE, size=2)

    def shifted_factors(self, shift: str, severity: float) -> dict[str, float]:
        require_choice("factor shift", shift, FACTOR_SHIFTS)
        factor, shifted, most = FACTOR_SHIFTS[shift]
        require_between(0, most, **{f"The severity of {shift}": severity})
        return {factor: UNSHIFTED[factor] + severity * (shifted - UNSHIFTED[factor])}

    def variant_window(self, variant: str, seed: int) -> Window:
        """Cross-room: an episode's own start and target, joined by a straight walk through the door."""
        require_choice("variant", variant, ["crossroom"])
        self.begin(seed)
        start, target = self.state(), self._target()
        doorstep = np.sign(start[0] - WALL_X) * (WALL_HALF_WIDTH + UNSHIFTED["radius"] + 1)
        near, far = ([WALL_X + side, UNSHIFTED["door"]] for side in (doorstep, -doorstep))
        actions = []
        for waypoint in (near, far, _nearest_valid(target, **UNSHIFTED)):
            while (way := np.abs(waypoint - self.state()).max()) > 0.01:
                actions.append(((waypoint - self.state()) / max(way, SPEED)).astype(np.float32))
                self.advance(actions[-1])
        no_actions = np.zeros((0, 2), dtype=np.float32)
        return Window(
            Snapshot(seed, no_actions, start), Snapshot(seed, no_actions, target), np.stack(actions)
        )

    def floor_plan(self) -> np.ndarray:
        axis = WALL_X + 8 * np.arange(-11, 12, dtype=np.float32)
        grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
        factors = {**UNSHIFTED, **self.factors}
        return np.array([at for at in grid if np.array_equal(at, _nearest_valid(at, **factors))])

    def _target(self) -> np.ndarray:
        return self._room.target_position.numpy().copy()

    def __getstate__(self) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
        # stable-worldmodel's spaces hold lambdas, so the simulator is built anew instead of pickled.
        ours = {name: value for name, value in vars(self).items() if name not in ("_room", "_expert")}
        return ours, self.state(), self._target()

    def __setstate__(self, saved: tuple[dict[str, Any], np.ndarray, np.ndarray]) -> None:
        ours, position, target = saved
        vars(self).update(ours)
        self._build()
        self._place(position)
        self._room.agent_position, self._room.target_position = torch.tensor(position), torch.tensor(target)


def _draw_position(rng: np.random.Generator) -> np.ndarray:
    """Uniform over the simulator's own range of starts, which leaves out the wall and the doorway."""
    while True:
        position = rng.uniform(FLOOR[0], FLOOR[1] - 1, size=2).astype(np.float32)
        if abs(position[0] - WALL_X) > WALL_HALF_WIDTH + UNSHIFTED["radius"]:
            return position


def _nearest_valid(position: np.ndarray, radius: float, door: float) -> np.ndarray:
    """The nearest point of the left room, the right room or the doorway at which the dot fits."""
    low, high, clearance = FLOOR[0] + radius, FLOOR[1] - radius, WALL_HALF_WIDTH + radius
    door = round(door)
    boxes = [
        ([low, low], [WALL_X - clearance, high]),
        ([WALL_X + clearance, low], [high, high]),
        ([low, max(low, door - DOOR_REACH)], [high, min(high, door + DOOR_REACH)]),
    ]
    points = [np.clip(position, *box) for box in boxes]
    return min(points, key=lambda point: float(np.linalg.norm(point - position))).astype(np.float32)


@contextmanager
def _one_thread() -> Iterator[None]:
    # The simulator draws with torch, whose thread pool thrashes across many envs and hangs after a fork.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
