"""The paper's online rounds: F_phi learns from episodes that its own planner collects on the train split."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tempo_agents.agent import TempoAgent
from tempo_agents.board import Board
from tempo_agents.experiments.rollouts import roll_out
from tempo_agents.making.schedule import MAX_ROUNDS, ROUND_EPISODES, ROUNDS
from tempo_agents.progress import load_progress, save_progress
from tempo_datasets.errors import require_at_most, require_whole
from tempo_envs.batch import EnvBatch
from tempo_envs.registry import resolve

logger = logging.getLogger(__name__)
LOG_EVERY = 25


def learn_online(
    agent: TempoAgent,
    env_id: str,
    *,
    rounds: int = ROUNDS,
    episodes: int = ROUND_EPISODES,
    metric: bool = True,
    prior: bool = False,
    checkpoint: Path | None = None,
    board: Board | None = None,
    **env_kwargs: Any,
) -> list[float]:
    """Update `agent` in place, leave it frozen, and return each round's share of successes.

    With `checkpoint`, a killed call goes on from its last whole round. Without `metric`, F_phi stays fixed.
    The action prior learns only with `prior`.
    """
    require_whole(0, rounds=rounds)
    require_at_most(MAX_ROUNDS, rounds=rounds)
    require_whole(1, episodes=episodes)
    learner = agent.learner
    successes: list[float] = []
    agent.eval().reset()
    if checkpoint and (progress := load_progress(checkpoint)):
        successes = progress["successes"]
        agent.learning.restore(progress)
        agent.provenance.update(progress["counts"])
        logger.info("Resuming after online round %d.", len(successes))

    remaining = range(len(successes), rounds)
    if not remaining:
        return successes
    keywords = {**agent.env_kwargs, **env_kwargs, "split": "train"}
    at_once = resolve(env_id).task.side_by_side(episodes)
    with EnvBatch(env_id, **keywords) as envs:
        learner.on_step = loss_logger(board, "online") if board else None
        agent.train(metric=metric, prior=prior)
        try:
            for index in tqdm(
                remaining, "online", rounds, initial=remaining.start, unit="round", disable=None
            ):
                windows = np.random.default_rng([agent.settings.seed, index]).integers(2**31, size=episodes)
                batches = np.split(windows, range(at_once, episodes, at_once))
                rollouts = [one for batch in batches for one in roll_out(agent, envs, batch.tolist())]
                successes.append(sum(rollout["success"] for rollout in rollouts) / episodes)
                if board:
                    board.add_scalar("online/success", 100 * successes[-1], index + 1)
                    board.flush()
                if checkpoint:
                    counts = {name: agent.provenance[name] for name in agent.learning.counts}
                    save_progress(
                        checkpoint, {"successes": successes, "counts": counts, **agent.learning.state()}
                    )
        finally:
            learner.on_step = None
            agent.eval().reset()
    return successes


def loss_logger(board: Board, stage: str) -> Callable[[int, float], None]:
    def log(step: int, loss: float) -> None:
        if step % LOG_EVERY == 0:
            board.add_scalar(f"{stage}/loss", loss, step)

    return log
