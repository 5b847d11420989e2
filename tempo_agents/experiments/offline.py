"""A score that needs no simulator: how well an agent's plans and cost agree with held-out recordings."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.reporting.pages import PAGE, Block, write_page
from tempo_agents.experiments.statistics import LEAST_EPISODES, Estimate, positive_mean, success_rate
from tempo_agents.experiments.trained_view import as_trained
from tempo_agents.making.fitting import FULL_SIZE_FRAMES
from tempo_agents.world_models.encoding import encoded, within
from tempo_datasets import Dataset, InputError
from tempo_datasets.dataset import ACTION, PIXELS
from tempo_datasets.errors import require_between
from tempo_datasets.files import FolderKind, write_json
from tempo_datasets.frames import resize
from tempo_datasets.joined import joined, marks_of
from tempo_datasets.windows import draw_starts
from tempo_envs.recorded import source_episode

FORMAT, FORMAT_VERSION, SCORE = "tempo-agents offline score", 1, "score.json"
SCORE_FOLDER = FolderKind(SCORE, FORMAT, (PAGE,))
MOST_WINDOWS, MOST_MOMENTS = 1000, 50_000
MEASURES = {
    "action_error": "error of the planned actions, in spreads (lower is better)",
    "rank": "% of other windows' plans that cost more than the recorded one",
}
FLOORS = {  # of the action error; a stored score may have only the first
    "floor": "always the mean action",
    "repeat": "repeating the last action",
    "nearest": "copying the nearest recorded moment",
    "wrong_goal": "the agent shown a wrong goal",
}
METHOD = (
    "Each window is a frame of a held-out episode, with the frame one plan later as its goal. Brackets are "
    f"95% intervals, grouped by episode, and take {LEAST_EPISODES} episodes. Other actions may reach a goal "
    "too, so this is no success rate."
)


def score_offline(agent: TempoAgent, data: Dataset, windows: int = 100) -> dict[str, Any]:
    """Each measure and its floor, for each of so many windows of the held-out episodes."""
    require_between(2, MOST_WINDOWS, windows=windows)
    task, theirs = agent.provenance.get("task"), data.record.get("task")
    if task and theirs and task != theirs:
        raise InputError(f"{data.name} is of {theirs}, and the agent of {task}. Give data of {task}.")
    seen, stats = as_trained(agent, data), agent.parts.actions
    seen.require(PIXELS, ACTION)
    if not set(marks_of(seen, seen.indices("eval"))) <= set(agent.parts.held_out):
        seen = joined([seen], agent.parts.held_out)  # in another order, it may have learned from every tenth
    starts, goals, recorded, last, episodes = _windows(agent, seen, windows)
    (aimed, planned), (_, misled) = (
        agent.decider.first_plans(list(starts), [((one,),) for one in shown])
        for shown in (goals, goals[_strangers(episodes)])
    )
    guesses = {
        "agent": planned,
        "floor": np.broadcast_to(stats.mean, recorded.shape),
        "repeat": last[:, None],
        "nearest": _nearest_moments(agent, seen, starts, goals),
        "wrong_goal": misled,
    }

    def error(guess: np.ndarray) -> list[float]:
        missed = (guess[:, : planned.shape[1]] - recorded[:, : planned.shape[1]]) / stats.std
        return np.sqrt(np.square(missed).mean((1, 2))).tolist()

    plans = torch.from_numpy(recorded).reshape(1, windows, agent.settings.horizon, -1).to(agent.device)
    ranks = []
    for place, episode in enumerate(aimed):
        with torch.no_grad():
            path = agent.decider.predict(episode, recorded)[None]
            costs = torch.as_tensor(agent.cost(path, plans, episode.goal_latent[None]))[0]
        beaten = (costs > costs[place]).sum() + ((costs == costs[place]).sum() - 1) / 2
        ranks.append(100 * beaten.item() / (windows - 1))
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "model": agent.name,
        "data": data.describe(),
        "episodes": episodes,
        "action_error": {who: error(guess) for who, guess in guesses.items() if guess is not None},
        "rank": {"agent": ranks, "floor": [50.0] * windows},
    }


def beats_its_floors(score: Mapping[str, Any]) -> bool:
    """The mean action and chance, which an agent that has learned anything beats."""
    error, rank = ({who: np.mean(values) for who, values in score[one].items()} for one in MEASURES)
    return bool(error["agent"] < error["floor"] and rank["agent"] > rank["floor"])


def score_table(score: Mapping[str, Any]) -> list[list[str]]:
    episodes, errors = score["episodes"], score["action_error"]

    def text(one: Estimate) -> str:
        enough = one.low is not None and len(set(episodes)) >= LEAST_EPISODES
        return f"{one.value:.2f}" + (f" [{one.low:.2f}, {one.high:.2f}]" if enough else "")

    error = {who: text(positive_mean(values, episodes)) for who, values in errors.items()}
    easiest, *harder = (f"{error[who]}, {words}" for who, words in FLOORS.items() if who in error)
    rank = success_rate(np.divide(score["rank"]["agent"], 100), episodes)
    return [
        [f"{len(episodes)} windows of {len(set(episodes))} held-out episodes", "agent", "floor"],
        [MEASURES["action_error"], error["agent"], easiest],
        *(["", "", floor] for floor in harder),
        [MEASURES["rank"], text(rank), "50.00, chance"],
    ]


def write_score(score: Mapping[str, Any], folder: Path, command: str | None) -> None:
    write_json(folder / SCORE, {**score, "command": command})
    write_page(folder, "Offline score", command, [Block("Score", score_table(score), text=METHOD)])


def _strangers(episodes: list[int]) -> list[int]:
    """For each window, the next one of another episode, or just the next if all are of one."""
    later = [np.roll(np.arange(len(episodes)), -place)[1:].tolist() for place in range(len(episodes))]
    return [
        next((one for one in others if episodes[one] != own), others[0])
        for own, others in zip(episodes, later, strict=True)
    ]


def _nearest_moments(
    agent: TempoAgent, data: Dataset, starts: np.ndarray, goals: np.ndarray
) -> np.ndarray | None:
    """The actions of the train window whose two ends' latents are nearest to each start's and goal's."""
    model, steps = agent.decider.model, agent.settings.horizon * agent.decider.block
    train, gap = data.indices("train"), steps // data.frame_stride
    if not len(train := train[data.lengths[train] > gap]):
        return None
    most = FULL_SIZE_FRAMES if model.is_large else MOST_MOMENTS
    every = 1 if data.lengths[train].sum() <= most else math.gcd(gap, agent.decider.block)
    train = train[within(data.lengths[train] // every + 1, most, np.random.default_rng(0))].tolist()
    wanted = torch.stack([model.encode(np.stack(ends)).flatten() for ends in zip(starts, goals, strict=True)])
    found = [
        torch.cdist(wanted.cpu(), torch.cat([one[: -gap // every], one[gap // every :]], 1)).min(1)
        for one in encoded(model, data, train, every)
    ]
    best = torch.stack([one.values for one in found]).argmin(0).tolist()
    rows = [every * int(found[one].indices[window]) for window, one in enumerate(best)]
    with data.reading() as read:
        copied = [
            read(ACTION, train[one], slice(row, row + gap)) for one, row in zip(best, rows, strict=True)
        ]
    return np.reshape(copied, (len(starts), steps, -1)).astype(np.float32)


def _windows(
    agent: TempoAgent, data: Dataset, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, list[int]]:
    """First frames, goals, `(count, steps, A)` recorded actions, the action before those, and episodes."""
    steps, axes = agent.settings.horizon * agent.world_model.action_block, len(agent.parts.actions.mean)
    held_out, gap = data.indices("eval"), steps // data.frame_stride
    if data.action_dim != axes or steps % data.frame_stride:
        raise InputError(
            f"The agent needs actions of {axes} axes and a frame after {steps} steps, and {data.name} has "
            f"{data.action_dim} axes at a stride of {data.frame_stride}. Give data like its training data."
        )
    if not (data.lengths[held_out] > gap).any():
        raise InputError(
            f"{data.name} has no held-out episode of {steps} steps. Every tenth one is held out."
        )
    picks, rows = draw_starts(data.lengths[held_out], np.full(count, gap), np.random.default_rng(0))
    side, episodes = agent.decider.model.image_size, held_out[picks].tolist()
    ends, actions, last = [], [], []
    with data.reading() as read:
        for episode, row in zip(episodes, rows.tolist(), strict=True):
            pair = read(PIXELS, episode, slice(row, row + gap + 1, gap))
            ends.append(resize(pair, side) if side else pair)
            actions.append(read(ACTION, episode, slice(row, row + gap)).reshape(steps, axes))
            before = read(ACTION, episode, slice(row - 1, row)) if row else agent.parts.actions.mean
            last.append(np.ravel(before)[-axes:])
    starts, goals = np.stack(ends, 1)
    return (
        starts,
        goals,
        np.stack(actions).astype(np.float32),
        np.stack(last),
        [source_episode(data, one) for one in episodes],
    )
