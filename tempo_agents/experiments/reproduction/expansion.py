"""From the paper's lines to the cells that measure each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from tempo_agents.experiments.arms import FLAT, TEMPO, arm_factory
from tempo_agents.experiments.floors import FLOORS
from tempo_agents.experiments.reproduction.cells import Cell, Input
from tempo_agents.experiments.reproduction.paper import ALONE, EPISODES, PROBES, Line
from tempo_agents.experiments.reproduction.protocol import Protocol
from tempo_agents.experiments.reproduction.simulators import why_missing
from tempo_agents.making.recipes import collection_for, training_for
from tempo_agents.planning.settings import SearchSettings
from tempo_agents.pretrained.names import NAMES, TASKS, WEIGHTS
from tempo_agents.world_models.recipe import FullRecipe
from tempo_datasets.errors import InputError, require_choice
from tempo_datasets.files import digest, folder_digest
from tempo_datasets.formats.published import ARCHIVES
from tempo_datasets.source import source_key_of
from tempo_envs.registry import resolve

TRAIN_SHARE, GIF_WINDOWS = 0.9, 2


class Entry(NamedTuple):
    """One figure of ours. `line` has no value where the paper has none."""

    line: Line
    arm: str  # in the cells' results
    cells: tuple[Cell, ...]  # one for each world model
    absent: str = ""  # why it has none


class _Arm(NamedTuple):
    name: str
    given: Input
    takes_agent: bool


class Expansion:
    def __init__(self, protocol: Protocol, listing: bool = False) -> None:
        """For a `listing`, RoboCasa has its cells even where it is not installed."""
        self._protocol, self._full, self._listing = protocol, protocol.size == "full", listing
        for task in protocol.tasks:
            require_choice("task", task, TASKS)
        self._arms = [_arm(text, protocol.arm_version) for text in protocol.arm]
        names = [FLAT, TEMPO, ALONE, *FLOORS, *(arm.name for arm in self._arms)]
        if len(set(names)) < len(names):
            raise InputError(f"Two arms would share a name, among: {', '.join(names)}. Rename yours.")
        self._datasets = dict(map(_dataset, protocol.dataset))
        usual = SearchSettings().plain()
        self._planner = {
            name: value for name, value in protocol.planner.plain().items() if value != usual[name]
        }

    def entries(self, lines: Sequence[Line]) -> list[Entry]:
        protocol = self._protocol
        chosen = [
            one
            for one in lines
            if one.objective in protocol.objectives and one.plain_task in (protocol.tasks or EPISODES)
        ]
        tables = list(dict.fromkeys(line.table for line in chosen))

        def place(line: Line) -> tuple[Any, ...]:
            return line.table, line.objective, line.row, line.column

        order = list(dict.fromkeys(map(place, chosen)))
        grouped = groupby(sorted(chosen, key=lambda line: order.index(place(line))), place)
        entries = [entry for _, group in grouped for entry in self._entries_at(list(group))]
        if not any(entry.cells for entry in entries):
            reason = entries[0].absent if tables else "none of them has those tasks and objectives"
            raise InputError(f"There is nothing to run in those tables: {reason}.")
        return entries

    def _entries_at(self, lines: list[Line]) -> Iterator[Entry]:
        """For the lines of one condition: the floors, the paper's measures, then the user's arms."""
        first = lines[0]
        if absent := self._absence(first):
            yield from (Entry(line, line.measure, (), absent) for line in lines)
            return
        agents = [self._agent(first, seed) for seed in self._protocol.model_seeds]
        if first.measure in PROBES:
            for arm in (None, *self._arms):
                cells = tuple(self._diagnosis(first, agent, arm) for agent in agents)
                for line in lines:
                    yield Entry(
                        line._replace(row=f"{line.row}: {arm.name}", value="") if arm else line, "", cells
                    )
            return
        unpublished = first._replace(value="", error="")
        pair = tuple(self._evaluation(first, agent) for agent in agents)
        for floor in FLOORS:  # which are the same beside every model
            yield Entry(unpublished._replace(measure=floor), floor, pair[:1])
        for line in lines:
            alone = (
                self._evaluation(line, agent, "alone", skip=(FLAT, "saved"), weight=1.0) for agent in agents
            )
            yield (
                Entry(line, TEMPO, tuple(alone)) if line.measure == ALONE else Entry(line, line.measure, pair)
            )
        for arm in self._arms:
            flags = {"arm": arm.given, "skip": (FLAT, TEMPO, "saved")}
            cells = tuple(
                self._evaluation(first, agent, arm.name, **flags)
                for agent in (agents if arm.takes_agent else ["none"])
            )
            yield Entry(unpublished._replace(measure=arm.name), arm.name, cells)

    def _absence(self, line: Line) -> str:
        if not self._listing and resolve(line.plain_task).task.heavy and why_missing(line.plain_task):
            return f"RoboCasa does not run here, and `tempo collect --task {line.plain_task}` says why"
        shipped = f"{line.objective}/{line.plain_task}" in NAMES and not (line.epochs or line.trained_on)
        return "no such agent ships, so leave out --quick" if self._protocol.quick and not shipped else ""

    def _data(self, task: str) -> Cell | Input:
        if task in self._datasets:
            return self._datasets[task]
        settings = asdict(collection_for(resolve(task).task.name))
        if self._full:
            episodes = math.ceil(EPISODES[task] / TRAIN_SHARE)
            settings |= {
                "episodes": episodes,
                "image_size": 224,
                "frame_stride": 1,
                "render_quality": "default",
                "detour_share": 0.0,
            }
        episodes = self._protocol.episodes or settings["episodes"]
        return Cell("collect", task, {"task": task, **settings, "episodes": episodes})

    def _agent(self, line: Line, seed: int) -> Cell | Input:
        protocol, task = self._protocol, line.trained_on or line.plain_task
        if protocol.quick:
            return _shipped(f"{line.objective}/{task}")
        recipe = training_for(resolve(task).task.name, line.objective)
        longer = int(line.epochs or FullRecipe.epochs) // FullRecipe.epochs
        steps = protocol.train_steps and protocol.train_steps * longer
        single_scene = recipe.single_scene_batches and not line.trained_on
        flags: dict[str, Any] = {"task": task, "dataset": self._data(task), "objective": line.objective}
        if self._full:
            flags |= {
                "size": "full",
                "seed": FullRecipe.seed + seed,
                "epochs": longer * FullRecipe.epochs,
                "steps": steps,
            }
            flags["single_scene_batches"] = single_scene and line.objective == "lewm"
        else:
            flags |= {"seed": seed, "steps": steps or recipe.steps * longer}
            flags["rollout_steps"] = recipe.rollout_steps and (steps or recipe.rollout_steps * longer)
            flags["no_single_scene_batches"] = recipe.single_scene_batches and not single_scene
        label = f"{line.objective} {task} seed {seed}"
        model = Cell("train", label, flags, asdict(FullRecipe() if self._full else recipe))
        schedule = {"offline_steps": protocol.offline_steps, "online_rounds": protocol.online_rounds}
        if self._full:  # all the frames, where a first call on a laptop takes a part
            schedule["frames"] = 10**9
        fitting = {"task": task, "model": model, "dataset": flags["dataset"], **schedule, **self._planner}
        return Cell("fit", label, {**fitting, "seed": seed})

    def _evaluation(self, line: Line, agent: Cell | Input | str, note: str = "", **more: Any) -> Cell:
        protocol, scenario = self._protocol, resolve(line.task)
        # A heavy task is too slow to simulate an expert's episode for each window.
        dataset = self._data(line.plain_task) if scenario.task.heavy else self._datasets.get(line.plain_task)
        flags: dict[str, Any] = {
            "task": line.task,
            "model": agent,
            "budget" if scenario.task.draws_goals(scenario.variant) else "offset": line.reach,
            "windows": protocol.windows,
            "gif_windows": GIF_WINDOWS,
            "dataset": None if scenario.variant else dataset,
            "render_quality": "light" if scenario.task.slow_frames and not self._full else None,
            **self._planner,
            **more,
        }
        label = f"{_label(agent)} {line.task.removeprefix(line.plain_task)} {line.reach} {note}".strip()
        if not (protocol.learn_online and scenario.shift):
            return Cell("evaluate", label, flags)
        flags |= {"task": line.task.removesuffix(f"-{scenario.shift}"), "shift": scenario.shift}
        flags |= {"shifted_only": True, "learn_online": True, "online_rounds": protocol.online_rounds or None}
        return Cell("shifts", label, flags)

    def _diagnosis(self, line: Line, agent: Cell | Input, arm: _Arm | None) -> Cell:
        protocol, part = self._protocol, line.measure.split(".")[0]
        flags: dict[str, Any] = {"task": line.task, "model": agent, "parts": part, "arm": arm and arm.given}
        if part == "ranking":
            flags |= {
                "offset": line.reach,
                "windows": protocol.ranked,
                "split": "eval",
                "iteration": protocol.planner.iterations,
                **self._planner,
            }
        else:
            flags["dataset"] = self._datasets.get(line.task) if protocol.quick else self._data(line.task)
        return Cell(
            "diagnose", f"{_label(agent)} {part} {line.reach} {arm.name if arm else ''}".strip(), flags
        )


def _label(agent: Cell | Input | str) -> str:
    return agent.label if isinstance(agent, Cell) else agent.text if isinstance(agent, Input) else agent


@cache
def _shipped(name: str) -> Input:
    return Input(name, folder_digest(WEIGHTS / name))


def _dataset(text: str) -> tuple[str, Input]:
    task, _, source = text.partition("=")
    if not source:
        raise InputError(f"--dataset is written task=data, as in pusht=lewm/pusht, got {text!r}.")
    require_choice("task", task, TASKS)
    return task, Input(source, source) if source in ARCHIVES else Input.of_data(source)


def _arm(text: str, version: str) -> _Arm:
    """Its contents are the source of its whole package, or of its module and those beside it."""
    name, _, asked = arm_factory(text)
    source = source_key_of(text.partition("=")[2].partition(":")[0])
    return _Arm(name, Input(text, digest([text, version, source])), "agent" in asked)
