"""Running the probes on one agent, and what they write."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from tqdm import trange

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.arms import describe_arm
from tempo_agents.experiments.conditions import Condition, label_of
from tempo_agents.experiments.diagnostics import probes, ranking, readings
from tempo_agents.experiments.evaluation import MAX_WINDOWS
from tempo_agents.experiments.trained_view import as_trained
from tempo_agents.making.episodes import Encoded, Simulated, encode_some, episodes_of
from tempo_agents.making.loading import opened_for
from tempo_agents.progress import once
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import Dataset, InputError, Source
from tempo_datasets.errors import require_at_most, require_choice, require_whole
from tempo_datasets.files import FolderKind, PathLike, atomic, read_record, work_for, write_json
from tempo_datasets.splits import SPLITS
from tempo_envs.batch import EnvBatch
from tempo_envs.registry import resolve

FORMAT, FORMAT_VERSION, RECORD = "tempo-agents diagnosis", 1, "diagnosis.json"
Part = Literal["clock", "steps", "horizon", "ranking"]
PARTS: tuple[Part, ...] = ("clock", "steps", "horizon", "ranking")
FOLDER = FolderKind(RECORD, FORMAT, ("report.md", "report.html", *(f"{part}.png" for part in PARTS)))
MAX_CANDIDATES = 1000
NOT_PROBED = "Only a TempoAgent has a temporal distance to probe"


@dataclass(frozen=True)
class Probing:
    """Which probes `diagnose` runs, and how large they are."""

    parts: tuple[Part, ...] = ()
    """By default all that the model and the data allow. horizon needs actions, and ranking a simulator."""
    frames: int = 3000
    """About how many frames are encoded, of each split."""
    offset: int | None = None
    """How many steps away ranking's goals are. By default 75, or 40 on the Wall tasks."""
    windows: int = 20
    """The windows that ranking runs."""
    candidates: int = 50
    """The plans that it executes in each."""
    iteration: int = 3
    """The CEM iteration that they come from. The paper takes the last, whose plans are much alike."""
    split: str = "train"
    """The windows that ranking runs: train, so that a diagnosis cannot sway a final score, or eval."""

    def __post_init__(self) -> None:
        require_whole(1, frames=self.frames, windows=self.windows, iteration=self.iteration)
        require_whole(ranking.TOP, candidates=self.candidates)
        if self.candidates > MAX_CANDIDATES:
            raise InputError(f"candidates can be at most {MAX_CANDIDATES}, got {self.candidates}.")
        require_at_most(MAX_WINDOWS, windows=self.windows)
        require_choice("split", self.split, SPLITS)
        for part in self.parts:
            require_choice("part", part, PARTS)


def diagnose(
    agent: TempoAgent,
    task: str | None = None,
    dataset: Source | None = None,
    probing: Probing | None = None,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    workers: int = 1,
    command: str | None = None,
) -> dict[str, Any]:
    """Probe an agent's distance, predictor and plans, and return the record that `diagnosis.json` holds.

    Args:
        task: By default the agent's. Ranking runs on its simulated windows.
        dataset: The episodes for the other parts. By default the task's expert is simulated.
    """
    probing, task = probing or Probing(), task or agent.provenance.get("task")
    source = _source(agent, task, dataset)
    lacking = _lacking(agent, task, source)
    if refused := [part for part in probing.parts if part in lacking]:
        raise InputError(f"The part {refused[0]} needs {lacking[refused[0]]}. Leave it out.")
    parts = probing.parts or [part for part in PARTS if part not in lacking]
    condition = _condition(agent, task, probing) if task and "ranking" in parts else None
    data = source.describe()
    record: dict[str, Any] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "agent": describe_arm(agent),
        "task": task,
        "data": {
            **data,
            "fitted_on": data["sha256"] == agent.provenance.get("fit", {}).get("data", {}).get("sha256"),
        },
        "probing": asdict(probing),
        "condition": condition and {"label": label_of(condition.settings), **condition.settings},
        "not_run": {} if probing.parts else lacking,
    }
    own = out and task and resolve(task).task.source
    with work_for(out, overwrite, FOLDER, {**record, "own": own}) as work:
        record |= _from_episodes(agent, source, probing, parts)
        if condition:
            trials = _trials(agent, condition, probing, workers, work if record["agent"]["ours"] else None)
            record["ranking"] = {**ranking.ranking_figures(trials), "trials": trials}
        record["command"] = command
        if out is not None:
            with atomic(Path(out), overwrite=overwrite, folder=FOLDER, work=work) as draft:
                write_json(draft / RECORD, record)
                readings.write_report(record, draft)
    return record


def load_diagnosis(folder: PathLike) -> dict[str, Any]:
    return read_record(Path(folder, RECORD), FORMAT, FORMAT_VERSION)


def _source(agent: TempoAgent, task: str | None, dataset: Source | None) -> Dataset | Simulated:
    if dataset is not None:
        return as_trained(agent, opened_for(agent.world_model, dataset, task))
    if task is None:
        raise InputError("This agent is of no known task. Give --dataset, or --task for simulated episodes.")
    return Simulated(task, agent.env_kwargs.get("image_size", 224), agent.world_model.action_block)


def _lacking(agent: TempoAgent, task: str | None, source: Dataset | Simulated) -> dict[str, str]:
    """For each part that cannot run, what it needs."""
    axes = len(agent.parts.actions.mean)
    lacking = {} if source.action_dim == axes else {"horizon": f"recorded actions of {axes} axes"}
    if task is None:
        lacking["ranking"] = "a simulator"
    if not getattr(agent.world_model, "can_plan", True):
        lacking |= dict.fromkeys(("horizon", "ranking"), "a predictor")
    if isinstance(source, Dataset) and len(episodes_of(source, "train")) < 2:
        lacking["clock"] = "two episodes"
    return lacking


def _condition(agent: TempoAgent, task: str, probing: Probing) -> Condition:
    scenario = resolve(task)
    usual = None if scenario.task.draws_goals(scenario.variant) else scenario.task.far_offset
    offset = usual if probing.offset is None else probing.offset
    return Condition.of(task, {**agent.env_kwargs, "split": probing.split, "goal_offset": offset})


def _from_episodes(
    agent: TempoAgent, source: Dataset | Simulated, probing: Probing, parts: Any
) -> Mapping[str, Any]:
    model, kappa = FrozenModel(agent.world_model, agent.device), agent.metric.kappa

    @cache
    def episodes(split: str) -> Encoded:
        return encode_some(model, source, kappa, 1, probing.frames, split)

    splits = {"train": "train", "held_out": "eval"}
    if isinstance(source, Dataset) and not any(
        (source.lengths[episodes_of(source, "eval")] - 1) * source.frame_stride >= kappa
    ):
        del splits["held_out"]
    found: dict[str, Any] = {}
    if "clock" in parts:
        found["clock"] = probes.clock_probe(agent, episodes("train").tracks)
    if "steps" in parts:
        found["steps"] = {
            name: probes.step_probe(agent, episodes(split).tracks) for name, split in splits.items()
        }
    if "horizon" in parts:
        found["horizon"] = probes.horizon_probe(agent, episodes(splits.get("held_out", "train")))
    return found


def _trials(
    agent: TempoAgent, condition: Condition, probing: Probing, workers: int, work: Path | None
) -> list[ranking.Trial]:
    trials = []
    with EnvBatch(condition.env_id, workers, **condition.keywords) as envs:
        for window in trange(probing.windows, desc="ranking", unit="window", disable=None):
            trial = partial(ranking.run_trial, agent, envs, window, probing.candidates, probing.iteration)
            trials.append(once(work / f"{window}.json", trial) if work else trial())
    return trials
