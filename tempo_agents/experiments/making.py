"""From someone's recordings or env to an agent, a verdict and a report, with the settings chosen for them."""

import json
import logging
import math
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tempo_agents.agent import TempoAgent
from tempo_agents.devices import pick_device
from tempo_agents.experiments import inspection
from tempo_agents.experiments.arms import FLAT, TEMPO
from tempo_agents.experiments.choosing import BLOCK, SCORING, SIDES, Choices, choose, choose_collection
from tempo_agents.experiments.conditions import Condition
from tempo_agents.experiments.evaluation import Run, evaluate
from tempo_agents.experiments.fit import fit_agent
from tempo_agents.experiments.offline import METHOD, SCORE, score_offline, score_table, write_score
from tempo_agents.experiments.reporting.pages import PAGE, Block, write_page
from tempo_agents.experiments.results import RESULT_FOLDER, Results
from tempo_agents.experiments.tables import format_table
from tempo_agents.planning.settings import SearchSettings
from tempo_agents.pretrained.loading import load_parts
from tempo_agents.pretrained.storage import write_agent
from tempo_agents.world_models import verdict
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.training.compact import train_world_model
from tempo_datasets import Dataset, open_dataset
from tempo_datasets.dataset import STATE
from tempo_datasets.files import (
    FolderKind,
    atomic,
    copy_folder,
    is_whole,
    require_free,
    resumable,
    write_json,
)
from tempo_envs.collection import Collection, collect
from tempo_envs.registry import resolve
from tempo_envs.task_data import open_for, task_of

logger = logging.getLogger(__name__)
SHEET, RESULT, EPISODES = "frames.png", "result", "episodes.h5"
_RESULT_FILES = [f"{RESULT}/{one}" for one in (SCORE, RESULT_FOLDER.record, *RESULT_FOLDER.beside)]
MADE_FOLDER = FolderKind(
    MODEL_FOLDER.record, MODEL_FOLDER.format, (*MODEL_FOLDER.beside, PAGE, SHEET, EPISODES, *_RESULT_FILES)
)
LEAST_WINDOWS, MOST_WINDOWS = 10, 100
PLANNING_SECONDS, STEPS_A_WINDOW = 1.5, 30  # over all arms of a window; steps are in goal offsets


@dataclass(frozen=True)
class Making:
    """One run of `tempo make` on a data set, or else on a task that it first records."""

    dataset: str | None
    task: str | None
    out: Path
    minutes: float
    seed: int
    device: str
    command: str

    def run(self, overwrite: bool) -> str:
        """Write the agent's folder, and return its score in words. The same call resumes a killed one."""
        require_free(self.out, overwrite, MADE_FOLDER)
        given = open_dataset(self.dataset) if self.dataset else None
        task = self.task or (given and task_of(given, None)) or None
        source = task and resolve(task).task.source
        job = {"data": given and given.sha256, "task": [task, source], "how": [self.minutes, self.seed]}
        with resumable(self.out, job) as work:
            data, step_seconds = (open_for(given, task, SIDES[1]), 0.0) if given else self._collected(work)
            logger.info("\n".join(about := inspection.describe(data, task)))
            seconds, on = 60 * self.minutes, pick_device(self.device)
            choices = Choices.of(
                _once(work / "choices.json", lambda: choose(data, seconds, self.seed, on).plain())
            )
            a_window = PLANNING_SECONDS + STEPS_A_WINDOW * choices.schedule.kappa * step_seconds
            windows = int(np.clip(SCORING * seconds / a_window, LEAST_WINDOWS, MOST_WINDOWS))
            logger.info("Chosen:\n  %s", "\n  ".join(choices.reasons))
            logger.info(
                "The rest will take about %d min.", choices.minutes + math.ceil(windows * a_window / 60)
            )

            agent = self._fitted(data, task, choices, work)
            if task and (not given or STATE in data.widths):
                agent, blocks = self._evaluated(agent, task, data if given else None, windows, work)
            else:
                agent, blocks = self._scored(agent.with_settings(prior=True), data, work)
            found = agent.provenance["verdict"]
            with atomic(self.out, overwrite=overwrite, folder=MADE_FOLDER, work=work) as draft:
                write_agent(draft, agent.parts, agent.settings)
                copy_folder(work / RESULT, draft / RESULT)
                if not given:
                    shutil.copyfile(work / EPISODES, draft / EPISODES)
                inspection.write_sheet(data, agent.env_kwargs["image_size"], draft / SHEET)
                further = [
                    Block("Verdict", items=verdict.lines(found)),
                    Block("What was chosen", items=choices.reasons),
                    Block("The data, as the model sees it", picture=SHEET, items=about),
                ]
                title = f"An agent for {task or Path(data.name).name}"
                write_page(draft, title, self.command, blocks + further, verdict.problems(found))
        return "\n\n".join(f"{format_table(one.table)}\n{one.text}".strip() for one in blocks)

    def _collected(self, work: Path) -> tuple[Dataset, float]:
        """The episodes, and the seconds that a step of the env takes."""

        def chosen() -> list[Any]:
            collection, seconds = choose_collection(
                resolve(str(self.task)).task, 60 * self.minutes, self.seed
            )
            return [asdict(collection), seconds]

        settings, step_seconds = _once(work / "collection.json", chosen)
        if not (path := work / EPISODES).exists():
            logger.info(
                "Recording %s episodes, which is as many as help or fit the time.", settings["episodes"]
            )
            collect(
                str(self.task), path, Collection(**settings), workers=1, provenance={"command": self.command}
            )
        return open_dataset(path), step_seconds

    def _fitted(self, data: Dataset, task: str | None, choices: Choices, work: Path) -> TempoAgent:
        how: dict[str, Any] = {"device": self.device, "provenance": {"command": self.command}}
        if not (model := work / "model").exists():
            train_world_model(data, model, choices.recipe, **how)
        if not (folder := work / "agent").exists():
            search = SearchSettings(
                self.seed, horizon=choices.horizon, execute=choices.horizon, preset="fast"
            )
            fit_agent(model, data, task, folder, choices.schedule, search, **how)
        on = pick_device(self.device)
        return TempoAgent(*load_parts(folder, "compact", None, None, None, None, on, {}), on, str(self.out))

    def _evaluated(
        self, agent: TempoAgent, task: str, data: Dataset | None, windows: int, work: Path
    ) -> tuple[TempoAgent, list[Block]]:
        """The arm that does best on train windows is kept, and all arms are then evaluated."""
        settings: dict[str, dict[str, Any]] = {
            FLAT: {"weight": 0},
            TEMPO: {},
            "prior (ours)": {"prior": True},
            "prior, flat cost (ours)": {"prior": True, "weight": 0},
        }
        arms: dict[str, Any] = {name: agent.with_settings(**one) for name, one in settings.items()}
        keywords = {**agent.env_kwargs, "dataset": data, "skip_solved": True}
        keywords["goal_offset"] = agent.settings.horizon * BLOCK

        def best() -> str:
            rows = evaluate(arms, task, windows=windows, split="train", **keywords).rows()
            return max(rows[2 : 2 + len(arms)], key=lambda row: (row["success"], row["arm"] != FLAT))["arm"]

        kept = _once(work / "search.json", best)
        if not (work / RESULT).exists():
            Run(arms, list(range(windows))).on([Condition.of(task, keywords)], work / RESULT)
        (_, table), *_ = Results.load(work / RESULT).tables()
        text = f"The saved agent is the arm {kept}, which did best on train windows."
        block = Block(
            "Success on held-out windows", table, text=text, links=[("Every episode", f"{RESULT}/{PAGE}")]
        )
        return arms[kept], [block]

    def _scored(self, agent: TempoAgent, data: Dataset, work: Path) -> tuple[TempoAgent, list[Block]]:
        write_score(score := score_offline(agent, data), work / RESULT, self.command)
        return agent, [Block("Offline score", score_table(score), text=METHOD)]


def _once(path: Path, choose: Callable[[], Any]) -> Any:
    """A choice that rests on a timing is kept, or a resumed run would choose differently."""
    if not is_whole(path):
        write_json(path, choose())
    return json.loads(path.read_bytes())
