"""From nothing to an agent, a verdict and a report: record, train, fit, distil, practise, judge."""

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
from tempo_agents.experiments.arms import describe_arm
from tempo_agents.experiments.offline import SCORE
from tempo_agents.experiments.reporting.pages import PAGE, Block, write_page
from tempo_agents.experiments.results import RESULT_FOLDER
from tempo_agents.experiments.tables import format_table
from tempo_agents.goals import AnyOf
from tempo_agents.inputs import Seen
from tempo_agents.making import going_on, practice
from tempo_agents.making.choosing import SCORING, SIDE, Choices, choose, choose_collection
from tempo_agents.making.distil import distil_agent
from tempo_agents.making.loading import load_parts
from tempo_agents.making.recipes import RECIPES, AgentRecipe, collection_for, for_one_goal
from tempo_agents.making.rounds import fit_agent
from tempo_agents.making.trial import RESULT, Trial
from tempo_agents.metric.buffer import thinned
from tempo_agents.planning.settings import EXTRAS, SearchSettings
from tempo_agents.pretrained.storage import write_agent
from tempo_agents.progress import once
from tempo_agents.world_models import verdict
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.protocol import weights_hash
from tempo_agents.world_models.training.compact import train_world_model
from tempo_datasets import Dataset, InputError, open_dataset
from tempo_datasets.dataset import PIXELS
from tempo_datasets.files import (
    FolderKind,
    atomic,
    copy_folder,
    digest,
    file_digest,
    require_free,
    resumable,
)
from tempo_datasets.joined import joined
from tempo_envs.batch import EnvBatch
from tempo_envs.collection import Collection, collect
from tempo_envs.registry import BUILT_IN, resolve
from tempo_envs.task_data import open_for, task_of

logger = logging.getLogger(__name__)

GOAL_EXAMPLES = 20
SHEET, EPISODES, PRACTICE = "frames.png", "episodes.h5", "practice.h5"
_RESULT_FILES = [f"{RESULT}/{one}" for one in (SCORE, RESULT_FOLDER.record, *RESULT_FOLDER.beside)]
MADE_FOLDER = FolderKind(
    MODEL_FOLDER.record,
    MODEL_FOLDER.format,
    (*MODEL_FOLDER.beside, PAGE, SHEET, EPISODES, PRACTICE, *_RESULT_FILES),
)


@dataclass(frozen=True)
class Making:
    """One run of `tempo make`. A `name` has a recipe, and any other agent gets one from its data."""

    out: Path
    command: str
    name: str | None = None
    datasets: Sequence[str] = ()
    task: str | None = None  # with any shift that it is practised under
    start: str | None = None  # the agent to go on from
    practise: int | None = None
    minutes: float = 30
    seed: int = 0
    device: str = "auto"
    goal: Sequence[Path] = ()
    hold: str | None = None
    runs: Path = Path("runs")  # where a named agent's episodes are kept, for its other seeds
    one_goal: bool = False

    def run(self, overwrite: bool) -> str:
        """Write the agent's folder, and return its score in words. The same call resumes a killed one."""
        require_free(self.out, overwrite, MADE_FOLDER)
        deadline, named = time.monotonic() + 60 * self.minutes, RECIPES.get(self.name or "")
        start = going_on.agent_at(self.start, self.device) if self.start else None
        practised = (named.practice if named else 0) if self.practise is None else self.practise
        task, given = opened(self.datasets, named.task if named else self.task and self._plain_task(), start)
        if practised and not task:
            raise InputError(
                "--practise needs an env to play in, so give --task. On a robot, record what the Controller "
                "does, and give that to --from as a --dataset."
            )
        if start and task and not given:
            going_on.require_actions_of(start, task)
        job = {
            "recipe": [self.name, practised, self.minutes, self.seed, self.hold, self.one_goal],
            "data": given and given.sha256,
            "task": [task, self.task, task and resolve(task).task.source],
            "start": start and describe_arm(start),
            "goal": [file_digest(one) for one in self.goal],
        }
        with resumable(self.out, job) as work:
            if start and practised and not given:
                agent, reasons = self._told(start), list[str]()
            else:
                data = given or self._recorded(named, str(task), start, work)
                logger.info("\n".join(inspection.describe(data, task)))
                recipe, reasons = (named, []) if named else self._chosen(data, task, start, deadline, work)
                agent = self._trained(recipe, data, start, work)
            if practised:
                agent = self._practised(agent, str(task), practised, work)
                data = data if given or not start else open_dataset(work / PRACTICE)
            trial = Trial(
                self.task or task, data, bool(given), SCORING * 60 * self.minutes, self.command, work
            )
            agent, blocks = trial.of(agent, choose=not (named or practised or start))
            if practised:
                blocks.append(practice.block_of(agent.provenance["practice"][-1]))
            return self._write(agent, data, task, blocks, reasons, work, overwrite)

    def _write(
        self,
        agent: TempoAgent,
        data: Dataset,
        task: str | None,
        blocks: list[Block],
        reasons: list[str],
        work: Path,
        overwrite: bool,
    ) -> str:
        found = agent.provenance.get("verdict", {})
        problems = verdict.problems(found) + [
            f"This agent does not beat its floor on {one}. See docs/troubleshooting.md."
            for one in agent.provenance.get("at_the_floor", ())
        ]
        further = [
            Block("Verdict", items=verdict.lines(found)),
            *[Block("What was chosen", items=reasons)] * bool(reasons),
            Block("The data, as the model sees it", picture=SHEET, items=inspection.describe(data, task)),
        ]
        with atomic(self.out, overwrite=overwrite, folder=MADE_FOLDER, work=work) as draft:
            write_agent(draft, agent.parts, agent.settings)
            copy_folder(work / RESULT, draft / RESULT)
            for name in (EPISODES, PRACTICE):
                if (work / name).exists():
                    shutil.copyfile(work / name, draft / name)
            inspection.write_sheet(data, agent.decider.model.image_size or SIDE, draft / SHEET)
            write_page(
                draft,
                f"An agent for {task or Path(data.name).name}",
                self.command,
                blocks + further,
                problems,
            )
        tables = [f"{format_table(one.table)}\n{one.text}".strip() for one in blocks]
        return "\n\n".join([*tables, *(f"Warning: {one}" for one in problems)])

    def _plain_task(self) -> str:
        """As the user wrote it, since that may name the package to import."""
        scenario = resolve(str(self.task))
        return scenario.task.name if scenario.shift else str(self.task)

    def _recorded(
        self, named: AgentRecipe | None, task: str, start: TempoAgent | None, work: Path
    ) -> Dataset:
        if named and named.collection:
            return self._kept(task, named.collection)
        # An earlier agent may have learned from the episodes of this very seed.
        seed = int(digest([self.seed, weights_hash(start.world_model)])[:6], 16) if start else self.seed
        seconds = 60 * self.minutes
        chosen = once(
            work / "collection.json",
            lambda: asdict(choose_collection(resolve(task).task, seconds, seed)),
        )
        if not (path := work / EPISODES).exists():
            logger.info(
                "Recording %s episodes, which is as many as help or fit the time.", chosen["episodes"]
            )
            collect(task, path, Collection(**chosen), workers=1, provenance={"command": self.command})
        return going_on.for_agent(start, open_dataset(path)) if start else open_dataset(path)

    def _kept(self, task: str, collection: Collection) -> Dataset:
        """The task's usual episodes go where `tempo collect` would put them."""
        suffix = f"-{digest(asdict(collection))[:6]}" * (collection != collection_for(task))
        if not (path := self.runs / f"{task.lower()}{suffix}.h5").exists():
            collect(task, path, collection, provenance={"command": self.command})
        # Files of earlier releases have no varied_share.
        found = {"varied_share": 0.0} | (data := open_dataset(path)).describe()
        wanted = {"task": task, **asdict(collection)}
        if differing := [name for name, value in wanted.items() if found.get(name) != value]:
            raise InputError(
                f"{path} was made with other {', '.join(differing)}. Move it, to have it made anew."
            )
        return data

    def _chosen(
        self, data: Dataset, task: str | None, start: TempoAgent | None, deadline: float, work: Path
    ) -> tuple[AgentRecipe, list[str]]:
        earlier, on = going_on.training_of(start) if start else None, pick_device(self.device)
        choices = Choices(*once(work / "choices.json", lambda: choose(data, deadline, on, earlier)))
        logger.info("Chosen:\n  %s", "\n  ".join(choices.reasons))
        logger.info("Training will take about %d min.", choices.minutes)
        if start:
            more = going_on.recipe_from(start, task, choices.steps, choices.head_steps, choices.prior_noise)
            return more, choices.reasons
        one_goal = self.one_goal or (task and resolve(task).task.one_goal and not self.goal)
        return for_one_goal(choices.recipe(task)) if one_goal else choices.recipe(task), choices.reasons

    def _trained(
        self, recipe: AgentRecipe, data: Dataset, start: TempoAgent | None, work: Path
    ) -> TempoAgent:
        how: dict[str, Any] = {"device": self.device, "provenance": {"command": self.command}}
        earlier: Any = start and start.parts
        others = {} if self.datasets else recipe.other_data
        other_data = {part: self._kept(str(recipe.task), one) for part, one in others.items()}
        teaching, twins = other_data.pop("distillation", data), other_data.pop("twins", None)
        if not (model := work / "model").exists():
            train_world_model(
                data,
                model,
                replace(recipe.training, seed=self.seed),
                start=earlier and earlier.world_model,
                twins=twins,
                **how,
            )
        if not (folder := work / "agent").exists():
            fit_agent(
                model,
                data,
                recipe.task,
                folder,
                recipe.schedule,
                SearchSettings(self.seed),
                metric=recipe.metric,
                other_data=other_data,
                start=earlier,
                hold=self.hold,
                **how,
            )
        if recipe.distillation:
            teacher, folder = folder, work / "distilled"
            if not folder.exists():
                distil_agent(teacher, teaching, folder, replace(recipe.distillation, seed=self.seed), **how)
        on = pick_device(self.device)
        parts, settings = load_parts(folder, "compact", None, None, None, None, on, recipe.settings)
        if recipe.kept_latents:
            parts = replace(parts, expert=thinned(parts.expert, recipe.kept_latents))
        if start:
            parts = replace(parts, goal=earlier.goal)
            parts.provenance.update(
                {one: start.provenance[one] for one in start.provenance.keys() & {"practice"}}
            )
        agent = self._told(TempoAgent(parts, settings.changed(**dict.fromkeys(EXTRAS, False)), on))
        # Offsets of 0 follow the measured position, under which a loaded arm could sink.
        wanted = settings.stay if self.name or start else not parts.sensors.position
        agent.settings = agent.parts.allowing(settings.changed(stay=wanted))
        if agent.goal is None and (self.one_goal or (recipe.task and resolve(recipe.task).task.one_goal)):
            agent.goal = finished_states(data)
        return (
            going_on.toward_its_goal(agent, data, recipe.schedule.offline_steps, self.seed)
            if start
            else agent
        )

    def _told(self, agent: TempoAgent) -> TempoAgent:
        """With the user's goal and way to hold."""
        parts = replace(agent.parts, hold=self.hold or agent.parts.hold)
        if self.start:
            parts = replace(parts, provenance={**parts.provenance, "from": self.start})
        agent = TempoAgent(parts, agent.settings, agent.device, self.name or str(self.out))
        if self.goal:
            agent.goal = AnyOf(self.goal)
        return agent

    def _practised(self, agent: TempoAgent, task: str, episodes: int, work: Path) -> TempoAgent:
        if resolve(task).task.one_goal and not (self.goal or "practice" in agent.provenance):
            # Demonstrations end only roughly at the goal, and practice would learn their bias.
            logger.info("Its goal is now %d of the task's own pictures. --goal gives yours.", GOAL_EXAMPLES)
            with EnvBatch(resolve(task).env_id, split="train") as envs:
                agent.goal = AnyOf([one.goal for one in envs.reset(range(GOAL_EXAMPLES))])
        rounds = practice.Practice(self.task or task, episodes, self.seed, work / "practice")
        return rounds.of(agent, work / PRACTICE, self.command)


def opened(
    sources: Sequence[str], task: str | None, start: TempoAgent | None
) -> tuple[str | None, Dataset | None]:
    """The one task of the data sets, if they have one, and all of them as one."""
    earlier = start.provenance.get("task") if start else None
    if not (given := [open_dataset(one) for one in sources]):
        return task or earlier, None
    # A benchmark's files have the columns of one of our own tasks too.
    assumed = earlier if earlier in BUILT_IN and BUILT_IN[earlier].step_limit else None
    tasks = [task or task_of(one, None if one.record.get("task") else assumed) for one in given]
    parts = [open_for(one, its, SIDE) for one, its in zip(given, tasks, strict=True)]
    if start:
        parts = [going_on.for_agent(start, one) for one in parts]
    return tasks[0] if len(set(tasks)) == 1 else None, joined(parts, start.parts.held_out if start else ())


def finished_states(data: Dataset) -> AnyOf:
    """The last frames of some train episodes, where all demonstrations end at one goal."""
    with data.reading() as read:
        lasts = [
            read(PIXELS, one, slice(data.lengths[one] - 1, data.lengths[one]))[0]
            for one in data.indices("train")[:GOAL_EXAMPLES]
        ]
    return AnyOf([one.view(Seen) for one in lasts])
