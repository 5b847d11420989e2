"""Judging a new agent against its floor: in its simulator where there is one, and otherwise offline."""

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.conditions import Condition
from tempo_agents.experiments.evaluation import Run, evaluate
from tempo_agents.experiments.offline import METHOD, beats_its_floors, score_offline, score_table, write_score
from tempo_agents.experiments.reporting.pages import PAGE, Block
from tempo_agents.experiments.results import Results
from tempo_agents.making.recipes import RANKED, RETRYING
from tempo_agents.planning.settings import SearchSettings
from tempo_agents.progress import once
from tempo_datasets import Dataset
from tempo_datasets.dataset import STATE
from tempo_envs.registry import resolve

logger = logging.getLogger(__name__)

RESULT = "result"
LEAST_WINDOWS, MOST_WINDOWS = 10, 100
SECOND_LOOK = 3  # times the windows, where the first leave a lead over the floor in doubt
# Action chunking. People do one thing in many ways, and a prior that draws anew at each block wavers.
CHUNKED = {"execute": 2}
BLIND = {"subgoals": "goal", "search": "icem", "weight": 0.5, "execute": SearchSettings.execute}
# Ways to plan with the one recipe's parts, as changes to its settings. On a tie the earlier one is kept.
ARMS: dict[str, dict[str, Any]] = {
    "subgoals + prior (ours)": {"subgoals": "proposed"},
    "subgoals + retrying prior (ours)": {"subgoals": "proposed", **RETRYING},
    "subgoals + chunked prior (ours)": {"subgoals": "proposed", **CHUNKED},
    "subgoals + ranked prior (ours)": {"subgoals": "proposed", **RANKED, "weight": 0.8},  # it ranks both
    "prior alone (ours)": {"subgoals": "goal"},
    "ranked prior (ours)": {"subgoals": "goal", **RANKED},
    "blind search (ours)": BLIND,
}


@dataclass(frozen=True)
class Trial:
    """It takes about `seconds`, and leaves its result in `work`."""

    task: str | None
    data: Dataset
    given: bool  # whether the data is the user's, and not what the task's own expert recorded
    seconds: float
    command: str
    work: Path

    def of(self, agent: TempoAgent, choose: bool) -> tuple[TempoAgent, list[Block]]:
        """With `choose`, it gives the arm that does best on train windows. A lost floor is recorded."""
        own_goals = self.task and resolve(self.task).task.step_limit
        if self.task and (own_goals or not self._foreign or STATE in self.data.widths):
            agent, block, lost = self._simulated(agent, self.task, choose)
        else:
            write_score(score := score_offline(agent, self.data), self.work / RESULT, self.command)
            block = Block("Offline score", score_table(score), text=METHOD)
            lost = [] if beats_its_floors(score) else ["held-out recordings"]
        agent.provenance.pop("at_the_floor", None)
        if lost:
            agent.provenance["at_the_floor"] = lost
        return agent, [block]

    @property
    def _foreign(self) -> bool:
        """Whether the data may not be of the task's own simulator."""
        return self.given and "task" not in self.data.record

    def _simulated(self, agent: TempoAgent, task: str, choose: bool) -> tuple[TempoAgent, Block, list[str]]:
        arms: dict[str, Any] = {}
        for name, changes in (ARMS if choose else {"agent": {}}).items():
            execute = min(changes.get("execute", agent.settings.execute), agent.settings.horizon)
            if agent.parts.can_take_back or not changes.get("retry"):
                arms[name] = agent.with_settings(**changes | {"execute": execute})
        keywords, further = dict(agent.env_kwargs), []
        if not resolve(task).task.step_limit:
            keywords |= {"goal_offset": agent.metric.kappa, "skip_solved": True}
            keywords["dataset"] = self.data if self.given and STATE in self.data.widths else None
            # Near goals alone would favour the arms without subgoals.
            far, steps = agent.metric.max_gap, np.median(self.data.lengths - 1) * self.data.frame_stride
            if choose and steps >= 2 * far:
                further.append(keywords | {"goal_offset": far})
        tried = [keywords, *further]

        def successes(windows: int) -> dict[str, float]:
            runs = [evaluate(arms, task, windows=windows, split="train", **one).rows() for one in tried]
            return {
                arm: sum(next(row["success"] for row in rows if row["arm"] == arm) for rows in runs)
                for arm in arms
            }

        def affordable() -> int:
            began = time.perf_counter()
            successes(1)
            each = (time.perf_counter() - began) * (1 + choose / len(tried))
            return int(np.clip(math.floor(self.seconds / each), LEAST_WINDOWS, MOST_WINDOWS))

        def best() -> str:
            return max(arms, key=successes(windows).__getitem__)

        windows = once(self.work / "windows.json", affordable)
        kept = once(self.work / "arm.json", best) if choose else next(iter(arms))
        results, row = self._held_out(arms, kept, Condition.of(task, keywords), windows)
        (_, table), *_ = results.tables()
        text = f"The saved agent is the arm {kept}, which did best on train windows." * choose
        links = [("Every episode", f"{RESULT}/{PAGE}")]
        block = Block("Success on held-out windows", table, text=text, links=links)
        return arms[kept], block, [row["condition"]] * (_sure_lead(row) <= 0)

    def _held_out(
        self, arms: dict[str, Any], kept: str, condition: Condition, windows: int
    ) -> tuple[Results, dict[str, Any]]:
        """The result and the kept arm's row. Three successes in 15 against none are too few to judge by."""
        out = self.work / RESULT

        def result() -> tuple[Results, dict[str, Any]]:
            results = Results.load(out)
            return results, next(row for row in results.rows() if row["arm"] == kept)

        if not out.exists():
            Run(arms, list(range(windows))).on([condition], out)
        (_, row), more = result(), min(SECOND_LOOK * windows, MOST_WINDOWS)
        if row["vs_random"] > 0 >= _sure_lead(row) and row["windows"] < more:
            logger.info("Its lead over random actions is in doubt, so it is scored on %d windows.", more)
            Run(arms, list(range(more))).on([condition], out, overwrite=True)
        return result()


def _sure_lead(row: dict[str, Any]) -> float:
    """Over the random floor: the low end of its interval, where it has one."""
    return float(row["vs_random"] if row["vs_random_low"] is None else row["vs_random_low"])
