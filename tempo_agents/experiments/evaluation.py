"""Every arm, and the floors, on identical windows."""

import json
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.arms import (
    FLAT,
    WrongGoal,
    check_arms,
    describe_arm,
    describe_learning,
    shared_frame_stride,
)
from tempo_agents.experiments.conditions import Condition, told_apart
from tempo_agents.experiments.departures import list_departures
from tempo_agents.experiments.floors import DO_NOTHING, FLOORS, RANDOM, DoNothing, UniformRandom
from tempo_agents.experiments.online import learn_online
from tempo_agents.experiments.overlap import overlaps
from tempo_agents.experiments.recording import Recorder
from tempo_agents.experiments.reporting.animation import write_gif
from tempo_agents.experiments.reporting.films import Films
from tempo_agents.experiments.reporting.floor_plan import FloorPlan
from tempo_agents.experiments.reporting.pages import write_results_page
from tempo_agents.experiments.reporting.reports import OUTCOMES, write_reports
from tempo_agents.experiments.results import FORMAT, FORMAT_VERSION, RESULT_FOLDER, Results
from tempo_agents.experiments.rollouts import Agent, Rollout, roll_out
from tempo_agents.goals import AnyOf, InOrder
from tempo_agents.making.schedule import MAX_ROUNDS
from tempo_agents.world_models.protocol import weights_hash
from tempo_datasets.errors import InputError, require_at_most, require_whole
from tempo_datasets.files import PathLike, atomic, digest, is_whole, work_for, write_json
from tempo_datasets.source import library_version
from tempo_envs.batch import EnvBatch
from tempo_envs.registry import BUILT_IN, resolve

MAX_WINDOWS, MAX_ENVS, MAX_GIF_WINDOWS = 100_000, 1000, 20
MAX_PIXELS = 2**26
_PACKAGES = ("tempo-agents", "torch", "numpy", "gymnasium", "stable-worldmodel", "mujoco")


def evaluate(
    arms: Mapping[str, Agent],
    env_id: str,
    *,
    windows: int | Iterable[int] = 250,
    num_envs: int = 25,
    workers: int = 1,
    online_rounds: int = 0,
    adapt_rounds: int = 0,
    out: PathLike | None = None,
    overwrite: bool = False,
    gif_windows: int = 4,
    hold: bool = False,
    explain: bool = False,
    goal: Any = None,
    **env_kwargs: Any,
) -> Results:
    """Run `arms`, anything with `act` and `reset`, beside the do-nothing and random floors.

    Example:
        >>> results = evaluate({"best": TempoAgent.from_pretrained("best/tworoom")}, "tworoom", windows=2)
        >>> print(*(row["arm"] for row in results.rows()))
        do-nothing random best

    Args:
        env_id: An ID, or a name such as `tworoom-crossroom`.
        windows: How many, counting from window 0, or their indices.
        num_envs: How many run side by side. Outcomes do not depend on it.
        workers: Processes that the simulators are spread over, which pays where drawing is slow. Outcomes do
            not depend on it. With more than one, a script needs `if __name__ == "__main__":`.
        online_rounds: Under a shift, a copy of each TEMPO arm first learns there for this many rounds.
        adapt_rounds: The same for the arms with `adapt` alone, and with F_phi fixed.
        out: A folder for the report, JSON, CSV, TensorBoard log, curves and GIF. A killed run resumes.
        hold: Play on to the budget after a success, and also record whether the goal holds at the end.
        explain: Sort each failure of a `TempoAgent` by its cause, and show its plans in the report.
        goal: What the arms are shown in place of each episode's goal frame, such as an `AnyOf`. Success is
            still the task's. In a task with one goal, an agent that was saved with a goal goes to that.
        env_kwargs: For `gym.make`, such as `goal_offset=75`.
    """
    run = Run(
        arms,
        window_indices(windows),
        num_envs,
        online_rounds,
        gif_windows,
        workers=workers,
        adapt_rounds=adapt_rounds,
        hold=hold,
        explain=explain,
        goal=goal if goal is None or isinstance(goal, AnyOf | InOrder) else AnyOf([goal]),
    )
    return run.on([Condition.of(env_id, env_kwargs)], out, overwrite)


def window_indices(windows: int | Iterable[int]) -> list[int]:
    if not isinstance(windows, Iterable):
        require_whole(1, windows=windows)
        windows = range(windows)
    indices = list(islice(windows, MAX_WINDOWS + 1))
    if not 0 < len(indices) <= MAX_WINDOWS:
        raise InputError(f"windows must number from 1 to {MAX_WINDOWS:,}.")
    if len(set(indices)) < len(indices) or not all(isinstance(i, Integral) and int(i) >= 0 for i in indices):
        raise InputError("windows must be whole numbers from 0 up, with none given twice.")
    return [int(index) for index in indices]


@dataclass(frozen=True)
class Run:
    arms: Mapping[str, Agent]
    windows: list[int]
    num_envs: int = 25
    online_rounds: int = 0
    gif_windows: int = 4
    command: str | None = None
    workers: int = 1
    adapt_rounds: int = 0
    hold: bool = False
    explain: bool = False
    goal: Any = None

    def __post_init__(self) -> None:
        check_arms(self.arms)
        require_whole(1, num_envs=self.num_envs, workers=self.workers)
        require_whole(
            0, online_rounds=self.online_rounds, adapt_rounds=self.adapt_rounds, gif_windows=self.gif_windows
        )
        require_at_most(MAX_ROUNDS, online_rounds=self.online_rounds, adapt_rounds=self.adapt_rounds)
        if self.num_envs > MAX_ENVS or self.gif_windows > MAX_GIF_WINDOWS:
            raise InputError(
                f"num_envs can be at most {MAX_ENVS}, and gif_windows at most {MAX_GIF_WINDOWS}."
            )

    def on(self, conditions: Sequence[Condition], out: PathLike | None, overwrite: bool = False) -> Results:
        conditions = told_apart(conditions)
        settings = [condition.settings for condition in conditions]
        pixels = min(self.num_envs, len(self.windows)) * max(one["image_size"] for one in settings) ** 2
        require_at_most(MAX_PIXELS, **{"num_envs x image_size^2": pixels})
        if (self.online_rounds or self.adapt_rounds) and not any(one["shift"] for one in settings):
            raise InputError(
                "Online rounds here are for learning under a shift, and there is none. Name one."
            )
        arms = json.loads(json.dumps({name: describe_arm(agent) for name, agent in self.arms.items()}))
        job = {
            "versions": {
                "python": platform.python_version(),
                **{name: library_version(name) for name in _PACKAGES},
            },
            "online_rounds": int(self.online_rounds),
            "adapt_rounds": int(self.adapt_rounds),
            "hold": bool(self.hold),
            "explain": bool(self.explain),
            "arms": arms,
        }
        with work_for(out, overwrite, RESULT_FOLDER, {**job, "in": settings, "on": self.windows}) as work:
            films = None if out is None else Films()
            gifs, records = zip(
                *(self._run(condition, arms, work, films) for condition in conditions), strict=True
            )
            record = {
                "format": FORMAT,
                "format_version": FORMAT_VERSION,
                "command": self.command,
                "machine": {"platform": platform.platform(), "threads": torch.get_num_threads()},
                "num_envs": int(self.num_envs),
                **job,
                "baseline": FLAT if FLAT in arms else next(iter(arms), RANDOM),
                "departures": list_departures(arms, records, self.online_rounds > 0)
                + ["Goals: the arms were shown the user's, and not each episode's."]
                * (self.goal is not None),
                "conditions": list(records),
            }
            if out is not None and films is not None:
                with atomic(Path(out), overwrite=overwrite, folder=RESULT_FOLDER, work=work) as draft:
                    draft.mkdir()
                    write_reports(Results(record), draft)
                    write_results_page(Results(record), draft, films.write(draft))
                    for condition, gif in zip(conditions, gifs, strict=True):
                        _write_gif(draft, condition, gif, self.arms)
        return Results(record)

    def _run(
        self, condition: Condition, about: Mapping[str, Any], work: Path, films: Films | None
    ) -> tuple[dict[str, list[Rollout]], dict[str, Any]]:
        """The rollouts for the GIF, and the condition's record."""
        label, space = condition.label, condition.action_space
        # Other people's code may change between two tries, so nothing that it made is reused.
        pinned = [name for name in (*FLOORS, *about) if name in FLOORS or about[name]["ours"]]
        pinned = pinned if condition.settings["task"] in BUILT_IN and self.goal is None else []
        arms = {name: self._prepared(name, condition, name in pinned, work) for name in self.arms}
        agents: dict[str, Agent] = {DO_NOTHING: DoNothing(space), RANDOM: UniformRandom(space), **arms}
        keywords = {**condition.keywords, "frame_stride": shared_frame_stride(arms, condition.keywords)}
        outcomes: dict[str, dict[str, list[Any]]] = {name: {} for name in agents}
        film: dict[str, list[Rollout]] = {name: [] for name in arms}
        task = resolve(condition.env_id).task
        windows, at_once = [], task.side_by_side(self.num_envs)
        with (
            EnvBatch(condition.env_id, min(self.workers, at_once, len(self.windows)), **keywords) as envs,
            tqdm(desc=label, total=len(self.windows) * len(agents), unit="episode", disable=None) as bar,
        ):
            for first in range(0, len(self.windows), at_once):
                batch = self.windows[first : first + at_once]
                if task.step_limit:
                    agents[RANDOM] = UniformRandom(space, batch)
                for name, agent in agents.items():
                    kept = work / f"{digest([label, keywords['frame_stride'], name, batch])}.json"
                    if is_whole(kept):
                        rollouts = json.loads(kept.read_bytes())
                    else:
                        # A floor reads only an episode's first frame, and drawing can be most of the cost.
                        stride = condition.settings["budget"] if name in FLOORS else keywords["frame_stride"]
                        watched = name not in FLOORS and (self.explain or films is not None)
                        goal = None if name in FLOORS else self._goal_for(agent, condition)
                        rollouts = self._rollouts(agent, envs, batch, stride, watched, goal)
                        if name in pinned:
                            write_json(kept, rollouts)
                    for index, rollout in zip(batch, rollouts, strict=True):
                        for kind in [one for one in OUTCOMES if one in rollout]:
                            outcomes[name].setdefault(kind, []).append(rollout[kind])
                        if films is not None and "film" in rollout:
                            films.add((label, name, index), not rollout["success"], rollout.pop("film"))
                    if name in film:
                        film[name] += rollouts[: self.gif_windows - len(film[name])]
                    bar.update(len(batch))
                windows += [rollout["window"] for rollout in rollouts]
        learners = {
            name: one
            for name, one in arms.items()
            if isinstance(one, TempoAgent) and one is not self.arms[name]
        }
        return film, {
            "label": label,
            "env_id": condition.env_id,
            "settings": condition.settings,
            "data": condition.data and {**condition.data, "trained_on": overlaps(about, condition)},
            "frame_stride": int(keywords["frame_stride"]),
            "learned_metric_sha256": {name: weights_hash(one.metric) for name, one in learners.items()},
            "learned": {name: describe_learning(one, about[name]) for name, one in learners.items()},
            "windows": windows,
            "outcomes": outcomes,
        }

    def _goal_for(self, agent: Agent, condition: Condition) -> Any:
        if self.goal is None and isinstance(agent, TempoAgent) and resolve(condition.env_id).task.one_goal:
            return agent.goal
        return self.goal

    def _rollouts(
        self, agent: Agent, envs: EnvBatch, batch: list[int], stride: int, watched: bool, goal: Any
    ) -> list[Any]:
        if not watched:
            return roll_out(agent, envs, batch, stride, self.hold, goal=goal)
        with Recorder(agent, envs.budget, stride, self.explain) as recorder:
            recorder.add_to(rollouts := roll_out(agent, envs, batch, stride, self.hold, recorder, goal))
        return rollouts

    def _prepared(self, name: str, condition: Condition, pinned: bool, work: Path) -> Agent:
        """The arm itself, or a copy that has learned online under the condition's shift."""
        agent = self.arms[name]
        if isinstance(agent, WrongGoal):  # it learns from true goals, as the arm that it controls does
            return WrongGoal(self._taught(agent.agent, name, condition, pinned, work))
        return self._taught(agent, name, condition, pinned, work)

    def _taught(self, agent: Any, name: str, condition: Condition, pinned: bool, work: Path) -> Any:
        if not (isinstance(agent, TempoAgent) and condition.settings["shift"]):
            return agent
        learns = agent.settings.weight or agent.learning.counts[1:]
        if not (learns and (rounds := self.online_rounds or self.adapt_rounds * agent.settings.adapt)):
            return agent
        learner = agent.with_settings()
        learn_online(
            learner,
            condition.env_id,
            rounds=rounds,
            metric=self.online_rounds > 0,
            checkpoint=work / f"{digest([condition.settings, name])}.pt" if pinned else None,
            **{**condition.keywords, "image_size": condition.settings["image_size"]},
        )
        return learner


def _write_gif(
    folder: Path, condition: Condition, film: Mapping[str, list[Rollout]], arms: Mapping[str, Agent]
) -> None:
    if not any(film.values()):
        return
    label, task = condition.label, resolve(condition.env_id).task
    plans = {name: plan for name, agent in arms.items() if (plan := FloorPlan.of(agent, task))}
    if plans:
        next(iter(plans.values())).write_distances(folder / "distances.png")
    agents = [agent for agent in arms.values() if isinstance(agent, TempoAgent) and agent.name]
    note = "  |  ".join([*dict.fromkeys(f"{agent.name} ({agent.size})" for agent in agents), label])
    landmarks = {name: plan.landmark_places() for name, plan in plans.items()}
    write_gif(folder / (re.sub(r"\W+", "-", label) + ".gif"), condition, film, note, landmarks)
