"""From nothing to an agent, a verdict and a report: record, train, fit, distil, judge."""

import logging
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tempo_agents.agent import TempoAgent
from tempo_agents.devices import pick_device
from tempo_agents.experiments import inspection
from tempo_agents.experiments.offline import SCORE
from tempo_agents.experiments.reporting.pages import PAGE, Block, write_page
from tempo_agents.experiments.results import RESULT_FOLDER
from tempo_agents.experiments.tables import format_table
from tempo_agents.goals import AnyOf
from tempo_agents.inputs import Seen
from tempo_agents.making.choosing import SCORING, SIDE, Choices, choose, choose_collection
from tempo_agents.making.distil import distil_agent
from tempo_agents.making.loading import load_parts
from tempo_agents.making.recipes import RECIPES, AgentRecipe, collection_for
from tempo_agents.making.rounds import fit_agent
from tempo_agents.making.trial import RESULT, Trial
from tempo_agents.planning.settings import SearchSettings
from tempo_agents.pretrained.storage import write_agent
from tempo_agents.progress import once
from tempo_agents.world_models import verdict
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.training.compact import train_world_model
from tempo_datasets import Dataset, InputError, open_dataset
from tempo_datasets.dataset import PIXELS
from tempo_datasets.files import (
    FolderKind,
    atomic,
    copy_folder,
    digest,
    require_free,
    resumable,
)
from tempo_envs.collection import Collection, collect
from tempo_envs.registry import resolve
from tempo_envs.task_data import open_for, task_of

logger = logging.getLogger(__name__)

GOAL_EXAMPLES = 20
SHEET, EPISODES = "frames.png", "episodes.h5"
_RESULT_FILES = [f"{RESULT}/{one}" for one in (SCORE, RESULT_FOLDER.record, *RESULT_FOLDER.beside)]
MADE_FOLDER = FolderKind(
    MODEL_FOLDER.record, MODEL_FOLDER.format, (*MODEL_FOLDER.beside, PAGE, SHEET, EPISODES, *_RESULT_FILES)
)


@dataclass(frozen=True)
class Making:
    """One run of `tempo make`. A `name` has a recipe, and any other agent gets one from its data."""

    out: Path
    command: str
    name: str | None = None
    dataset: str | None = None
    task: str | None = None
    minutes: float = 30
    seed: int = 0
    device: str = "auto"
    goal: Sequence[Path] = ()
    hold: str | None = None
    runs: Path = Path("runs")  # where a named agent's episodes are kept, for its other seeds

    def run(self, overwrite: bool) -> str:
        """Write the agent's folder, and return its score in words. The same call resumes a killed one."""
        require_free(self.out, overwrite, MADE_FOLDER)
        deadline, named = time.monotonic() + 60 * self.minutes, RECIPES.get(self.name or "")
        given = open_dataset(self.dataset) if self.dataset else None
        task = named.task if named else self.task or (given and task_of(given, None)) or None
        job = [
            self.name,
            given and given.sha256,
            task,
            task and resolve(task).task.source,
            self.minutes,
            self.seed,
        ]
        with resumable(self.out, {"job": job}) as work:
            data = open_for(given, task, SIDE) if given else self._recorded(named, str(task), work)
            logger.info("\n".join(about := inspection.describe(data, task)))
            recipe, reasons = (named, []) if named else self._chosen(data, task, deadline, work)
            agent = self._trained(recipe, data, work)
            trial = Trial(task, data, bool(given), SCORING * 60 * self.minutes, self.command, work)
            agent, blocks = trial.of(agent, choose=not named)
            found = agent.provenance["verdict"]
            problems = verdict.problems(found) + [
                f"This agent does not beat its floor on {one}. See docs/troubleshooting.md."
                for one in agent.provenance.get("at_the_floor", ())
            ]
            with atomic(self.out, overwrite=overwrite, folder=MADE_FOLDER, work=work) as draft:
                write_agent(draft, agent.parts, agent.settings)
                copy_folder(work / RESULT, draft / RESULT)
                if (work / EPISODES).exists():
                    shutil.copyfile(work / EPISODES, draft / EPISODES)
                inspection.write_sheet(data, agent.decider.model.image_size or SIDE, draft / SHEET)
                further = [
                    Block("Verdict", items=verdict.lines(found)),
                    *[Block("What was chosen", items=reasons)] * bool(reasons),
                    Block("The data, as the model sees it", picture=SHEET, items=about),
                ]
                title = f"An agent for {task or Path(data.name).name}"
                write_page(draft, title, self.command, blocks + further, problems)
        tables = [f"{format_table(one.table)}\n{one.text}".strip() for one in blocks]
        return "\n\n".join([*tables, *(f"Warning: {one}" for one in problems)])

    def _recorded(self, named: AgentRecipe | None, task: str, work: Path) -> Dataset:
        if named and named.collection:
            return self._kept(task, named.collection)
        seconds = 60 * self.minutes
        chosen = once(
            work / "collection.json",
            lambda: asdict(choose_collection(resolve(task).task, seconds, self.seed)),
        )
        if not (path := work / EPISODES).exists():
            logger.info(
                "Recording %s episodes, which is as many as help or fit the time.", chosen["episodes"]
            )
            collect(task, path, Collection(**chosen), workers=1, provenance={"command": self.command})
        return open_dataset(path)

    def _kept(self, task: str, collection: Collection) -> Dataset:
        """The task's usual episodes go where `tempo collect` would put them."""
        suffix = f"-{digest(asdict(collection))[:6]}" * (collection != collection_for(task))
        if not (path := self.runs / f"{task.lower()}{suffix}.h5").exists():
            collect(task, path, collection, provenance={"command": self.command})
        found, wanted = (data := open_dataset(path)).describe(), {"task": task, **asdict(collection)}
        if differing := [name for name, value in wanted.items() if found.get(name) != value]:
            raise InputError(
                f"{path} was made with other {', '.join(differing)}. Move it, to have it made anew."
            )
        return data

    def _chosen(
        self, data: Dataset, task: str | None, deadline: float, work: Path
    ) -> tuple[AgentRecipe, list[str]]:
        choices = Choices(
            *once(work / "choices.json", lambda: choose(data, deadline, pick_device(self.device)))
        )
        logger.info("Chosen:\n  %s", "\n  ".join(choices.reasons))
        logger.info("Training will take about %d min.", choices.minutes)
        return choices.recipe(task), choices.reasons

    def _trained(self, recipe: AgentRecipe, data: Dataset, work: Path) -> TempoAgent:
        how: dict[str, Any] = {"device": self.device, "provenance": {"command": self.command}}
        others = {} if self.dataset else recipe.other_data
        other_data = {part: self._kept(str(recipe.task), one) for part, one in others.items()}
        teaching = other_data.pop("distillation", data)
        if not (model := work / "model").exists():
            train_world_model(data, model, replace(recipe.training, seed=self.seed), **how)
        if not (folder := work / "agent").exists():
            fitting = recipe.task, folder, recipe.schedule, SearchSettings(self.seed)
            fit_agent(model, data, *fitting, metric=recipe.metric, other_data=other_data, **how)
        if recipe.distillation:
            teacher, folder = folder, work / "distilled"
            if not folder.exists():
                distil_agent(teacher, teaching, folder, replace(recipe.distillation, seed=self.seed), **how)
        on = pick_device(self.device)
        parts, settings = load_parts(folder, "compact", None, None, None, None, on, recipe.settings)
        agent = TempoAgent(
            replace(parts, hold=self.hold or parts.hold), settings, on, self.name or str(self.out)
        )
        if self.goal:
            agent.goal = AnyOf(self.goal)
        elif recipe.task and resolve(recipe.task).task.one_goal:
            agent.goal = finished_states(data)
        return agent


def finished_states(data: Dataset) -> AnyOf:
    """The last frames of some train episodes, for a task whose demonstrations all end at its one goal."""
    with data.reading() as read:
        lasts = [
            read(PIXELS, one, slice(data.lengths[one] - 1, data.lengths[one]))[0]
            for one in data.indices("train")[:GOAL_EXAMPLES]
        ]
    return AnyOf([one.view(Seen) for one in lasts])
