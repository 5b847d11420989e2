"""A control loop that never waits for the planner, and holds the robot still whenever it is in doubt."""

import warnings
from collections import defaultdict, deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import Any, Self

import numpy as np

from tempo_agents.agent import TempoAgent
from tempo_agents.guards import CameraWatch
from tempo_agents.inputs import OutOfRangeError, same_goal
from tempo_agents.lookahead import BlockStart, Lookahead, Plan
from tempo_agents.metric.arrival import thumbnails
from tempo_agents.parts import HOLDS
from tempo_agents.planning.episode import Steps
from tempo_datasets.errors import InputError, require_choice
from tempo_datasets.sensors import as_values

LATE = "the plan is not ready"
TARGET_MOVE = 0.25  # of the spread of absolute targets, which counts as a usual block's move
GOAL_NOISE, GOAL_SHARE = 12, 0.5  # a new goal differs by more of 255 somewhere, and by that share of a radius


class Controller:
    """Runs an agent on one robot in real time: `step` returns at once, and a thread plans beside it.

    While one block of actions is executed, the next is planned from the state that the model predicts for
    that block's end. The robot is held still while a plan is late, a camera is blank or frozen, or a measured
    value is far outside its recorded range. Every action that it takes or gives is in the robot's own units.

    Example:
        >>> import gymnasium as gym
        >>> obs, info = gym.make("tempo/TwoRoom-v0").reset(seed=0)
        >>> with Controller(TempoAgent.from_pretrained("best/tworoom")) as controller:
        ...     controller.step(obs, info["goal"]).tolist(), controller.reason
        ([0.0, 0.0], 'the plan is not ready')

    Args:
        agent: It is copied and frozen, so the original stays free for other work.
        hold: How to hold still: `zero`, for velocities and offsets; `repeat`, the last action again, for
            absolute targets; or an action of your own. It is required unless the agent knows.

    Attributes:
        reason: Why the last step held the robot still, or None if it did not.
    """

    _planned: dict[int, np.ndarray]  # by block
    _executed: list[np.ndarray]  # in the present block
    _steps: int
    _goals_seen: int

    def __init__(self, agent: TempoAgent, hold: Any = None) -> None:
        if (hold := agent.parts.hold if hold is None else hold) is None:
            raise InputError(
                'This agent does not know how to hold its robot still. Pass hold="zero" if its actions are '
                'velocities or offsets, hold="repeat" if they are absolute targets, or a safe action.'
            )
        if isinstance(hold, str):
            require_choice("hold", hold, HOLDS)
        twin = agent.with_settings()
        parts = replace(twin.parts, hold=hold if isinstance(hold, str) else None)
        settings = parts.allowing(twin.settings)
        self._decider = decider = type(agent)(parts, settings, twin.device, twin.name).decider
        self._hold = hold if isinstance(hold, str) else self._action(hold, "hold")
        by_zero = hold == "zero" if isinstance(hold, str) else not np.any(self._hold)
        self._zero_is_still = by_zero or agent.parts.sensors.position is not None  # in a plan
        self._thread = ThreadPoolExecutor(1, "tempo-planner")
        self._jobs: deque[Future[Plan | None]] = deque()
        self._block = decider.block
        self.reset()

    @property
    def holding(self) -> bool:
        """Whether the last step held the robot still."""
        return self.reason is not None

    def reset(self) -> None:
        """Start a new episode at the next step. A new goal needs no reset."""
        self._watches: dict[str, CameraWatch] = defaultdict(lambda: CameraWatch(self._block))
        self._goal: Steps | None = None
        self._last: np.ndarray | None = None  # the robot's last action
        self._before: np.ndarray | None = None
        self._held_at: np.ndarray | None = None
        self._position = np.zeros(self._decider.axes, np.float32)
        self.reason: str | None = LATE
        self._ahead: Lookahead | None = None
        self._passed = 0  # steps of the goal
        self._drop_plans()

    def step(self, obs: Any, goal: Any = None, executed: Any = None) -> Any:
        """The action to take now. A planner's error is raised at a later step, and it then plans anew.

        Args:
            obs: One RGB frame, or a dict of sensors.
            goal: As for `TempoAgent.act`. By default the agent's own.
            executed: What the robot really did at the last step, if that was not the action returned.
        """
        inputs = self._decider.inputs
        if executed is not None:
            self._last = self._action(executed, "executed")
            if self._executed and not self.holding:
                self._executed[-1] = self._last - self._position
        try:
            frame, position = inputs.frames(obs, "obs"), inputs.position(obs, self._position.shape)
        except OutOfRangeError as error:
            if self._last is None and self._decider.parts.sensors.position and isinstance(self._hold, str):
                raise  # it has never known where the robot is
            return self._stop(str(error), None)
        if frame.ndim != 3:
            raise InputError(f"A Controller drives one robot, so give one observation, not {len(frame)}.")
        self._follow(inputs.steps(goal))
        self._collect()
        if fault := self._camera_fault(frame):
            return self._stop(fault, position)
        return self._drive(frame.copy(), position)  # a camera's driver may write its next frame into it

    def wait(self) -> None:
        """Block until the planner has nothing left to do, as a simulator that is not in real time may."""
        for job in self._jobs:
            job.exception()

    def close(self) -> None:
        """End the planner's thread."""
        self._thread.shutdown(cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _drive(self, frame: np.ndarray, position: np.ndarray) -> Any:
        assert self._goal is not None
        if self._ahead is None:
            self._ahead = Lookahead(self._decider)
            self._submit(self._ahead.begin, frame, self._goal, self._passed, self._goals_seen)
        # The model's clock stops while the robot is held, so that its history has whole planned blocks.
        block, within = divmod(self._steps, self._block)
        if block not in self._planned:
            return self._give(self._still(position), LATE)
        if not within:
            plan = self._planned[block], block + 1 in self._planned
            self._submit(self._ahead.advance, BlockStart(frame, self._goal, self._executed, *plan))
            self._executed = []
        self._executed.append(self._planned[block][within])
        self._steps, self._position, self._held_at = self._steps + 1, position, None
        return self._give(self._decider.parts.fenced(self._executed[-1] + position, position), None)

    def _follow(self, goal: Steps) -> None:
        """Once the goal has changed, no more of its plan runs than the block that is under way."""
        if self._goal is not None and same_goal(goal, self._goal):
            return
        before, self._goal = self._goal, goal
        if before is not None and not self._is_new(goal):
            return
        self._aimed_at, self._passed = goal, 0
        if self._ahead is not None:
            self._goals_seen += 1
            self._planned = {n: one for n, one in self._planned.items() if n * self._block < self._steps}
            self._submit(self._ahead.turn, goal, self._goals_seen)

    def _is_new(self, goal: Steps) -> bool:
        """A camera's noise makes no new goal, nor does one step of a goal that is on the move."""
        decider, across = self._decider, self._decider.parts.sensors.across
        if list(map(len, goal)) != list(map(len, self._aimed_at)):
            return True
        for new, old in zip(chain(*goal), chain(*self._aimed_at), strict=True):
            if across > 1 or np.abs(thumbnails(new, 1) - thumbnails(old, 1)).max() > GOAL_NOISE:
                (latent,), latents = decider.encode_goals([(new,), (old,)])
                if not decider.near(new, latent, (old,), latents, GOAL_SHARE):
                    return True
        return False

    def _collect(self) -> None:
        """Take up what the planner has finished."""
        while self._jobs and self._jobs[0].done():
            try:
                found = self._jobs.popleft().result()
            except Exception:
                self._drop_plans()
                raise
            if found and found.goal == self._goals_seen:
                self._passed = found.passed
                if found.first * self._block >= self._steps:  # else its first block began under an older plan
                    before = {n: one for n, one in self._planned.items() if n == found.first - 1}
                    self._planned = before | dict(enumerate(found.blocks, found.first))

    def _camera_fault(self, frame: np.ndarray) -> str | None:
        stats, move = self._decider.parts.actions, np.zeros(())
        if self._last is not None and not self.holding:
            if self._zero_is_still:
                move = (self._last - self._position) / stats.std / self._block
            elif self._before is not None:
                move = (self._last - self._before) / stats.std / TARGET_MOVE
        faults = [
            f"the picture from {name} {fault}"
            for name, picture in self._decider.inputs.cameras(frame).items()
            if (fault := self._watches[name].fault(picture, move))
        ]
        return faults[0] if faults else None

    def _stop(self, fault: str, position: np.ndarray | None) -> Any:
        """What was planned rests on a bad observation, so it starts afresh once the fault is gone."""
        self._drop_plans()
        if self.reason in (None, LATE):
            warnings.warn(f"Holding the robot still: {fault.rstrip('.')}.", stacklevel=3)
        return self._give(self._still(position), fault)

    def _drop_plans(self) -> None:
        for job in self._jobs:
            job.cancel()
        self._jobs.clear()
        self._planned, self._executed = {}, []
        self._ahead, self._steps, self._goals_seen = None, 0, 0

    def _still(self, position: np.ndarray | None) -> np.ndarray:
        """`position` is None if it cannot be trusted."""
        stats, has_targets = self._decider.parts.actions, self._decider.parts.sensors.position is not None
        if not isinstance(self._hold, str):
            return self._hold
        if self._hold == "zero" and not has_targets:
            return np.zeros_like(self._position)
        if position is not None and has_targets and (self._hold == "zero" or self._last is None):
            # A target that followed the position would let a loaded arm sink. One that is further off than
            # any on record, as after someone has moved the arm, would make it jump.
            reach = np.maximum(np.abs(stats.low), np.abs(stats.high))
            if self._held_at is None or (np.abs(self._held_at - position) > reach).any():
                self._held_at = position
            return self._held_at
        if self._last is None:
            raise InputError("To hold by repeating, pass the present target as executed= at the first step.")
        return self._last

    def _give(self, action: np.ndarray, reason: str | None) -> Any:
        self._before, self._last, self.reason = self._last, action, reason
        return self._decider.parts.actions.for_env(action.copy())[()]

    def _submit(self, work: Any, *arguments: Any) -> None:
        self._jobs.append(self._thread.submit(work, *arguments))

    def _action(self, value: Any, name: str) -> np.ndarray:
        return as_values(value, name, (self._decider.axes,)).astype(np.float32)
