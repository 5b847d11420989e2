"""Practice: rounds in which an agent plays toward its goals, and learns from that with no reward."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.conditions import Condition
from tempo_agents.experiments.reporting.pages import Block
from tempo_agents.making import lessons
from tempo_agents.making.judging import judged
from tempo_agents.making.playing import play, record_of
from tempo_agents.parts import Parts
from tempo_agents.planning.settings import Settings
from tempo_agents.pretrained.storage import read_agent, write_agent
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_datasets import Episode, EpisodeFile, InputError, write_episodes
from tempo_datasets.files import atomic, is_whole
from tempo_datasets.splits import split_of
from tempo_envs.batch import EnvBatch
from tempo_envs.registry import resolve

logger = logging.getLogger(__name__)

FEWEST_EPISODES, MOST_EPISODES = 20, 100_000
ROUND_EPISODES, MOST_ROUNDS, SIDE_BY_SIDE = 600, 8, 50
CHECK_SHARE, MOST_CHECKED = 0.1, 100  # of a round's episodes, for each candidate
FIRST_SPREAD, LATER_SPREAD = 0.3, 0.15  # of the noise that it explores by, in spreads of the actions
ROWS_A_STEP, MOST_STEPS = 6, 5000
_STREAM = 6
METHOD = (
    "Each candidate plays the same train episodes. Its mismatch is the geometric mean of their least pixel "
    "differences from the goal, and the lowest is kept. Success is shown for you, and decided nothing."
)


class Practice:
    """Plays so many `episodes` in all, its checks included. A killed run goes on from what is in `work`."""

    def __init__(self, env_id: str, episodes: int, seed: int, work: Path) -> None:
        self._scenario, self._episodes, self._seed, self._work = resolve(env_id), episodes, seed, work
        self._env = env_id
        self._rounds = int(np.clip(round(episodes / ROUND_EPISODES), 2, MOST_ROUNDS))
        self._checked = int(np.clip(CHECK_SHARE * episodes / self._rounds, 1, MOST_CHECKED))
        self._files: list[EpisodeFile] = []
        self._lessons: deque[lessons.Lesson] = deque()

    def of(self, agent: TempoAgent, out: Path, command: str) -> TempoAgent:
        """The agent of the last round that was kept. The episodes go to the file `out`."""
        task, keywords = self._scenario.task, dict(agent.env_kwargs, split="train")
        if not task.step_limit:
            keywords |= {"goal_offset": agent.metric.kappa, "skip_solved": True}
            keywords["budget"] = 2 * (agent.metric.kappa if agent.goal is None else agent.metric.max_gap)
        condition = Condition.of(self._env, keywords)
        windows = (
            np.random.default_rng([_STREAM, self._seed]).choice(2**30, self._episodes, replace=False).tolist()
        )
        checks, tries = windows[: self._checked], 1 + lessons.ranking(agent.parts, agent.settings).needs_prior
        explored = np.array_split(windows[self._checked * (1 + tries * self._rounds) :], self._rounds)
        self._work.mkdir(exist_ok=True)
        with (
            EnvBatch(condition.env_id, **condition.keywords) as self._envs,
            tqdm(desc="practise", total=self._episodes, unit="episode", disable=None) as self._bar,
        ):
            log = [kept := {"learned": "nothing", "episodes": 0, **self._check(agent, checks), "kept": True}]
            for number, fresh in enumerate(explored):
                self._play(agent, fresh.tolist(), LATER_SPREAD if number else FIRST_SPREAD)
                played = sum(map(len, self._files))
                for learned, candidate in self._candidates(agent, number):
                    log.append(
                        row := {"learned": learned, "episodes": played, **self._check(candidate, checks)}
                    )
                    if row.setdefault("kept", row["mismatch"] <= kept["mismatch"]):
                        agent, kept = candidate, row
                    logger.info("After %(episodes)d episodes, %(learned)s: mismatch %(mismatch).0f.", row)
        record = {**record_of(agent, task.name), "played_in": self._scenario.env_id, "command": command}
        write_episodes(out, self._all(), record, overwrite=True)
        about = {
            "env": self._scenario.env_id,
            "shift": self._scenario.shift,
            "episodes": self._episodes,
            "seed": self._seed,
            "command": command,
        }
        history = [*agent.provenance.get("practice", ()), {**about, "checked": self._checked, "rounds": log}]
        verdict = judged(agent.parts, agent.decider.model, EpisodeFile(out)).provenance["verdict"]
        changed = {"task": task.name, "practice": history, "verdict": verdict}
        parts = replace(agent.parts, provenance=agent.provenance | changed)
        return TempoAgent(parts, agent.settings, agent.device, agent.name)

    def _all(self) -> Iterator[Episode]:
        return (episode for file in self._files for episode in file.read(range(len(file))))

    def _check(self, agent: TempoAgent, windows: list[int]) -> dict[str, Any]:
        records = self._play(agent, windows, 0)
        mismatch, success = (
            np.concatenate([one[name] for one in records]) for name in ("mismatch", "success")
        )
        return {
            "mismatch": float(np.expm1(np.log1p(mismatch).mean())),
            "success": 100 * float(success.mean()),
        }

    def _play(self, agent: TempoAgent, windows: list[int], spread: float) -> list[dict[str, Any]]:
        at_once, before = self._scenario.task.side_by_side(SIDE_BY_SIDE), len(self._files)
        for first in range(0, len(windows), at_once):
            played = sum(map(len, self._files))
            if not is_whole(path := self._work / f"{played}.h5"):
                play(agent, self._envs, windows[first : first + at_once], spread, path)
            self._files.append(file := EpisodeFile(path))
            # Every tenth is held out, as in any data set.
            learnable = [
                one for one in range(len(file)) if split_of(played + one) == "train" and file.lengths[one] > 1
            ]
            self._lessons += [
                lessons.lesson_of(agent.parts, agent.decider.model, one) for one in file.read(learnable)
            ]
            rows = sum(len(one.latents) for one in self._lessons)
            while rows > lessons.MOST_ROWS and len(self._lessons) > 1:
                rows -= len(self._lessons.popleft().latents)
            self._bar.update(len(file))
        return [file.record for file in self._files[before:]]

    def _candidates(self, agent: TempoAgent, number: int) -> Iterator[tuple[str, TempoAgent]]:
        if not self._lessons:
            raise InputError(
                f"The episodes of {self._scenario.env_id} end within one block, so none teaches anything."
            )
        steps = min(MOST_STEPS, -(-sum(len(one.latents) for one in self._lessons) // ROWS_A_STEP))
        taught, seed, model = list(self._lessons), self._seed * MOST_ROUNDS + number, agent.decider.model
        settings = lessons.ranking(agent.parts, agent.settings)

        def ranker() -> Parts:
            parts = lessons.with_predictor(agent.parts, taught, steps, seed)
            return lessons.with_distance(parts, model, taught, steps, seed)

        first = self._once(agent, settings, f"{number}-ranker", ranker)
        yield "predictor and distance", first
        if settings.needs_prior:
            imitator = partial(lessons.with_prior, first.parts, model, taught, -(-steps * 2 // 3), seed)
            yield "predictor, distance and prior", self._once(agent, settings, f"{number}-prior", imitator)

    def _once(
        self, agent: TempoAgent, settings: Settings, name: str, learn: Callable[[], Parts]
    ) -> TempoAgent:
        if not (folder := self._work / name).exists():
            with atomic(folder, overwrite=False, folder=MODEL_FOLDER) as draft:
                write_agent(draft, replace(learn(), encoder=None), settings)
        parts = read_agent(folder).parts
        assert parts is not None
        return TempoAgent(parts, settings, agent.device, agent.name)


def block_of(record: dict[str, Any]) -> Block:
    """The rounds of one practice, for a report."""
    rows = [
        [
            f"{one['episodes']:,}",
            one["learned"],
            f"{one['mismatch']:.0f}",
            "yes" if one["kept"] else "no",
            f"{one['success']:.0f}",
        ]
        for one in record["rounds"]
    ]
    header = ["episodes practised", "learned", "mismatch", "kept", f"success % of {record['checked']}"]
    return Block("Practice", [header, *rows], text=METHOD)
