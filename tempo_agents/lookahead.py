"""One episode as a `Controller`'s planning thread knows it: always one block ahead of the robot."""

from typing import NamedTuple

import numpy as np

from tempo_agents.decision import Decider
from tempo_agents.planning.episode import Steps


class Plan(NamedTuple):
    first: int  # the block of the episode that it begins at
    blocks: np.ndarray  # (H, action_block, A)
    goal: int  # which of the episode's goals it is for
    passed: int  # the steps of that goal that have been reached


class BlockStart(NamedTuple):
    """What the loop tells the planner as a block of actions begins."""

    frame: np.ndarray
    goal: Steps  # the same one, or nearly
    executed: list[np.ndarray]  # in the block before
    under_way: np.ndarray
    has_next: bool  # whether the present plan has a block after this one


class Lookahead:
    def __init__(self, decider: Decider) -> None:
        self._decider = decider
        self._under_way: np.ndarray | None = None

    def begin(self, frame: np.ndarray, goal: Steps, passed: int, number: int) -> Plan:
        (self._episode,) = self._decider.begin([frame], [goal[passed:]])
        self._episode.goal, self._number = goal, number
        self._episode.passed += passed
        return self._plan()

    def turn(self, goal: Steps, number: int) -> Plan:
        """Plan for a new goal, from the end of the block that is under way."""
        self._episode.goal, self._episode.passed, self._number = goal, 0, number
        self._decider.turn([self._episode])
        return self._plan()

    def advance(self, start: BlockStart) -> Plan | None:
        """Take in a block's first frame, and plan from its end unless the present plan goes on."""
        episode, passed, self._under_way = self._episode, self._episode.passed, start.under_way
        if start.goal is not episode.goal:
            episode.goal = start.goal
            self._decider.read_goals_again([episode])
        if start.executed:
            episode.took(start.executed)
            self._decider.observe([episode], [start.frame])
        goes_on = start.has_next and episode.passed == passed and not self._decider.breaks_off(episode)
        return None if goes_on else self._plan()

    def _plan(self) -> Plan:
        decider, episode = self._decider, self._episode
        if self._under_way is not None:
            episode = decider.ahead(episode, self._under_way)
        (actions,) = decider.decide([episode])
        blocks = actions.reshape(-1, decider.block, decider.axes)
        return Plan(episode.step // decider.block, blocks, self._number, episode.passed)
