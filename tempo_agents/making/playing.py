"""An agent's own episodes in a simulator, recorded as the agent sees them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.rollouts import roll_out
from tempo_agents.making.lessons import PLAYED_ROLLOUTS
from tempo_agents.metric.mismatch import Mismatch
from tempo_agents.planning.cem import draw_noise
from tempo_agents.planning.episode import Steps
from tempo_agents.planning.problem import Problem, Search
from tempo_datasets import Episode, write_episodes
from tempo_datasets.frames import resize
from tempo_envs.batch import EnvBatch


@dataclass(frozen=True)
class Exploring:
    """A search whose every plan is pushed one random way, by so many spreads of the recorded actions."""

    search: Search
    spread: float
    execute: int

    def __call__(self, problem: Problem) -> Tensor:
        plans, axes = self.search(problem), problem.action_dim
        push = draw_noise((1, axes), problem.generators, plans.device).repeat(1, 1, plans.shape[-1] // axes)
        return plans + self.spread * push * problem.std


class Taping:
    """Stands in for an agent, and keeps each env's frame at every block and its actions between them."""

    def __init__(self, agent: TempoAgent, envs: int) -> None:
        self._agent, self._decider, self.reset = agent, agent.decider, agent.reset
        self._frames: list[list[np.ndarray]] = [[] for _ in range(envs)]
        self._actions: list[list[np.ndarray]] = [[] for _ in range(envs)]
        self._over = np.zeros(envs, bool)

    def act(self, obs: Any, goal: Any, done: Any = None) -> np.ndarray:
        decider, actions = self._decider, self._agent.act(obs, goal, done=done)
        moves = actions.reshape(len(done), -1) - decider.inputs.position(obs, (len(done), decider.axes))
        playing = np.flatnonzero(~self._over)
        if len(playing) and len(self._actions[playing[0]]) % decider.block == 0:
            self.goals = decider.inputs.goals(goal, frames := decider.inputs.frames(obs, "obs"))
            for env in playing:
                seen = decider.registration.restored(frames[env])
                self._frames[env].append(resize(seen, decider.model.image_size or 0).copy())
        for env in playing:
            self._actions[env].append(moves[env])
        self._over |= done
        return actions

    def episodes(self) -> list[Episode]:
        block = self._decider.block
        return [
            Episode(np.stack(frames), np.stack(actions)[: (len(frames) - 1) * block], block)
            for frames, actions in zip(self._frames, self._actions, strict=True)
        ]


def play(agent: TempoAgent, envs: EnvBatch, windows: Sequence[int], spread: float, out: Path) -> None:
    """Write those windows' episodes, each played to its last step whatever happens.

    The file's record has each one's least `mismatch` with its goal, and for reports alone its `success`.
    """
    player = agent.with_settings(stay=False, rollouts=min(agent.settings.rollouts, PLAYED_ROLLOUTS))
    if spread:
        exploring = Exploring(player.decider.stages.search, spread, player.decider.execute)
        player.decider.stages = player.decider.stages._replace(search=exploring)
    player.decider.model.envs_at_once = {player.device.type: len(windows)}  # one batch, which is much faster
    tape = Taping(player, len(windows))
    rollouts, episodes = roll_out(tape, envs, windows, hold=True, goal=agent.goal), tape.episodes()
    least = [
        _least_mismatch(episode.frames, goal, agent.parts.sensors.across)
        for goal, episode in zip(tape.goals, episodes, strict=True)
    ]
    write_episodes(
        out, episodes, {"mismatch": least, "success": [one["success"] for one in rollouts]}, overwrite=True
    )


def _least_mismatch(frames: np.ndarray, goal: Steps, tiles: int) -> float:
    """Summed over the goal's steps, at frames that come in their order."""
    so_far = np.zeros(len(frames))
    for examples in goal:
        so_far = np.minimum.accumulate(so_far + Mismatch(examples, tiles)(frames))
    return float(so_far[-1])


def record_of(agent: TempoAgent, task: str) -> dict[str, Any]:
    """What a data set of its episodes says of their frames and actions."""
    sensing, actions = agent.parts.sensors, agent.parts.actions
    record = {
        "task": task,
        "action_bounds": [actions.low, actions.high],
        "discrete": actions.discrete,
        "camera": sensing.camera,
        "fps": sensing.fps,
        "sensors": sensing.tiles and asdict(sensing.tiles),
        "targets_of": sensing.position and sensing.position.name,
        "position": sensing.position and asdict(sensing.position),
    }
    return {name: one for name, one in record.items() if one} | {"render_quality": sensing.render_quality}
