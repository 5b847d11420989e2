"""A control loop that never waits for the planner."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from tempo_agents.agent import TempoAgent
from tempo_agents.planning.episode import EpisodeMemory
from tempo_datasets.errors import InputError, require_choice
from tempo_datasets.sensors import as_values


class Plan(NamedTuple):
    first: int  # the block of the episode that it begins at
    blocks: np.ndarray  # (H, action_block, A)


class BlockStart(NamedTuple):
    """What the loop tells the planner as a block of actions begins."""

    frame: np.ndarray
    goal: np.ndarray
    number: int
    executed: list[np.ndarray]  # in the block before
    under_way: np.ndarray
    has_next: bool  # whether the present plan has a block after this one


class Controller:
    """Runs an agent on one robot in real time: `step` returns at once, and a thread plans beside it.

    While one block of actions is executed, the next is planned from the state that the model predicts for
    that block's end. If a plan is late, the robot is held still until it arrives.

    Args:
        agent: It is copied and frozen, so the original stays free for other work.
        hold: How to hold still: `zero`, the action nearest to 0, which suits velocities and offsets;
            `repeat`, the last action again, which suits absolute targets; or an action of your own.
            By default `repeat` if the agent's recorded actions looked absolute, and otherwise `zero`.

    Attributes:
        holding: Whether the last step held the robot still.
    """

    def __init__(self, agent: TempoAgent, hold: Any = None) -> None:
        self._agent, self._block = agent.with_settings(), agent.world_model.action_block
        self._actions, self._inputs = agent.parts.actions, self._agent._inputs
        hold = ("repeat" if agent.provenance.get("absolute_actions") else "zero") if hold is None else hold
        if isinstance(hold, str):
            require_choice("hold", hold, ["zero", "repeat"])
            self._hold = self._agent._idle if hold == "zero" else None
        else:
            self._hold = as_values(hold, "hold", self._agent._idle.shape).astype(np.float32)
        self._thread = ThreadPoolExecutor(1, "tempo-planner")
        self._jobs: deque[Future[Plan | None]] = deque()
        self.reset()

    def reset(self) -> None:
        """Start a new episode at the next step. A new goal needs no reset."""
        for job in self._jobs:
            job.cancel()
        self._jobs.clear()
        self._ahead: _Lookahead | None = None
        self._planned: dict[int, np.ndarray] = {}  # by block
        self._executed: list[np.ndarray] = []  # in the present block
        self._last: np.ndarray | None = None
        self._steps, self._position, self.holding = 0, np.zeros(0), True

    def step(self, obs: Any, goal: Any, executed: Any = None) -> Any:
        """The action to take now. An error of the planner's is raised here, at a later step.

        Args:
            executed: What the robot really did at the last step, if that was not the action returned.
        """
        position = self._inputs.position(obs, self._agent._idle.shape)
        if executed is not None:
            self._last = as_values(executed, "executed", position.shape).astype(np.float32)
            if not self.holding:
                self._executed[-1] = self._last - self._position
        while self._jobs and self._jobs[0].done():
            self._take(self._jobs.popleft().result())
        if self._ahead is None:
            frame, image = self._frames(obs, goal)
            self._ahead = _Lookahead(self._agent)
            self._jobs.append(self._thread.submit(self._ahead.begin, frame, image))

        # The model's clock stops while the robot is held, so that its history has whole planned blocks.
        block, within = divmod(self._steps, self._block)
        self.holding = block not in self._planned
        if self.holding:
            action = self._still(position)
        else:
            if not within:
                plan = self._planned[block], block + 1 in self._planned
                start = BlockStart(*self._frames(obs, goal), block, self._executed, *plan)
                self._jobs.append(self._thread.submit(self._ahead.advance, start))
                self._executed = []
            self._executed.append(self._planned[block][within])
            self._steps, action = self._steps + 1, self._executed[-1] + position
        self._last, self._position = action, position
        return self._actions.for_env(action.copy())[()]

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

    def _frames(self, obs: Any, goal: Any) -> tuple[np.ndarray, np.ndarray]:
        """Copies, since a camera's driver may write its next frame into the same array."""
        frames, goals, single = self._inputs.batch(obs, goal)
        if not single:
            raise InputError(f"A Controller drives one robot, so give one observation, not {len(frames)}.")
        return frames[0].copy(), goals[0].copy()

    def _take(self, plan: Plan | None) -> None:
        """A plan whose first block has begun under an older plan is out of date."""
        if plan is not None and plan.first * self._block >= self._steps:
            before = {block: one for block, one in self._planned.items() if block == plan.first - 1}
            self._planned = before | dict(enumerate(plan.blocks, plan.first))

    def _still(self, position: np.ndarray) -> np.ndarray:
        if self._hold is not None:
            return self._hold + position
        if self._last is None:
            raise InputError(
                "This agent's actions look like absolute targets, which hold still by being repeated. At the "
                'first step, pass the present target as executed=. If they are not, pass hold="zero".'
            )
        return self._last


class _Lookahead:
    """One episode as the planner's thread knows it."""

    def __init__(self, agent: TempoAgent) -> None:
        self._agent = agent

    def begin(self, frame: np.ndarray, goal: np.ndarray) -> Plan:
        (self._episode,) = self._agent._begin([frame], [goal])
        self._aimed_at = self._episode.goal_latent
        return Plan(0, self._plan(self._episode))

    def advance(self, start: BlockStart) -> Plan | None:
        """Take in a block's first frame, and plan from its end unless the present plan goes on."""
        if start.executed:
            self._episode.took(start.executed)
            self._agent._observe([self._episode], [start.frame])
        if not self._has_new(start.goal) and start.has_next:
            return None
        ahead = self._episode.after(start.under_way, self._predicted(start.under_way))
        return Plan(start.number + 1, self._plan(ahead))

    def _has_new(self, goal: np.ndarray) -> bool:
        """The goal always follows the caller's. Only one that has really moved ends the present plan."""
        episode = self._episode
        if np.array_equal(goal, episode.goal):
            return False
        (latent,) = self._agent._stages.encode([goal], goals=True)
        if moved := bool((latent - self._aimed_at).norm() > self._agent._radius):
            self._agent._set_goals([episode], [goal])
            self._aimed_at = latent
        episode.goal, episode.goal_latent = goal, latent
        return moved

    def _predicted(self, block: np.ndarray) -> torch.Tensor:
        context, past = torch.stack(self._episode.context), torch.stack(self._episode.blocks)[1:]
        candidate = torch.from_numpy(block).to(context.device).reshape(1, 1, 1, -1)
        return self._agent._stages.model.rollout(context[None], past[None], candidate)[0, 0, 0]

    def _plan(self, episode: EpisodeMemory) -> np.ndarray:
        agent, block = self._agent, self._agent.world_model.action_block
        if (actions := agent._aim(episode)) is None or not len(actions):
            actions = agent._plans([episode])[0][: agent._execute * block]
        return actions.reshape(-1, block, actions.shape[-1])
