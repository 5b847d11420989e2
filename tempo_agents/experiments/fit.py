"""From a trained world model to an agent: the offline schedule, then the online rounds."""

import logging
import math
import os
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tempo_agents.agent import TempoAgent
from tempo_agents.board import Board
from tempo_agents.devices import pick_device
from tempo_agents.experiments.conditions import Condition
from tempo_agents.experiments.online import MAX_ROUNDS, ROUND_EPISODES, ROUNDS, learn_online, loss_logger
from tempo_agents.metric import MetricSettings
from tempo_agents.metric.learner import OFFLINE_STEPS
from tempo_agents.metric.registry import PAPERS, Choice, require_metric
from tempo_agents.planning.settings import SearchSettings, Settings
from tempo_agents.pretrained.fitting import PRIOR_STEPS_A_STEP, fit_offline
from tempo_agents.pretrained.judging import judge, with_calibration, with_decoder
from tempo_agents.pretrained.loading import episodes_for
from tempo_agents.pretrained.sources import read_source
from tempo_agents.pretrained.storage import WORLD_MODEL_ALONE, Stored, code_name, write_agent
from tempo_agents.world_models import WorldModel, verdict
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.protocol import FrozenModel, weights_hash
from tempo_datasets import InputError, Source
from tempo_datasets.errors import require_at_most, require_whole
from tempo_datasets.files import PathLike, atomic, copy_folder, require_free, resumable
from tempo_datasets.source import source_key_of
from tempo_envs.registry import resolve

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    """How long each part of an agent is fitted. The defaults for the distance are the paper's."""

    offline_steps: int = OFFLINE_STEPS
    """Gradient steps on the recorded episodes."""
    online_rounds: int = ROUNDS
    """Rounds in which the planner collects episodes, and F_phi goes on learning."""
    round_episodes: int = ROUND_EPISODES
    """Episodes in a round, run side by side."""
    offset: int | None = None
    """How many steps away the goals of the online rounds are. By default 75, and 40 on the Wall tasks."""
    kappa: int = 25
    """The steps that have unit length."""
    max_gap: int = 75
    """The most steps that the distance is calibrated to."""
    frames: int | None = None
    """About the most recorded frames to encode. By default all, and 10,000 for a full-size model."""
    prior_steps: int | None = None
    """Gradient steps on the action prior. By default twice the offline steps, and 0 leaves the prior out."""
    decoder_steps: int | None = None
    """Gradient steps on the decoder of imagined frames. By default the offline steps, and 0 leaves it out."""

    def __post_init__(self) -> None:
        require_whole(
            0,
            offline_steps=self.offline_steps,
            online_rounds=self.online_rounds,
            prior_steps=self.prior_steps or 0,
            decoder_steps=self.decoder_steps or 0,
        )
        require_whole(1, round_episodes=self.round_episodes, kappa=self.kappa, max_gap=self.max_gap)
        require_at_most(MAX_ROUNDS, online_rounds=self.online_rounds, round_episodes=self.round_episodes)


def fit_agent(
    model: PathLike | WorldModel,
    dataset: Source | None,
    task: str | None,
    out: PathLike,
    schedule: Schedule | None = None,
    search: SearchSettings | None = None,
    *,
    size: str = "compact",
    device: str = "auto",
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
    metric: Choice = PAPERS,
    metric_settings: MetricSettings | None = None,
) -> TempoAgent:
    """Fit a distance and a prior to a world model, or to that of a name or folder. A killed run resumes.

    A full-size model needs no `dataset`: its episodes are then simulated on the spot. With no `task` it is
    the model's or the data's. Where there is none, or the model has no predictor, no online rounds run.
    """
    out, schedule = Path(out), schedule or Schedule()
    settings = Settings(**(search or SearchSettings()).plain())
    require_metric(metric)
    require_free(out, overwrite, MODEL_FOLDER)
    if task and (
        (scenario := resolve(task)).shift or scenario.variant not in (None, *scenario.task.readings)
    ):
        raise InputError(
            f"F_phi is fitted on the plain task, so set --task {scenario.task.name.lower()}. "
            "`tempo shifts --learn-online` lets it learn under a shift."
        )
    if isinstance(model, str | os.PathLike):
        stored = read_source(model, size, task, dataset is not None, metric=WORLD_MODEL_ALONE)
    else:
        stored = Stored(model, {}, settings, None)
    episodes = episodes_for(str(model), stored, dataset, task)
    data = episodes.describe()
    task = task or stored.provenance.get("task") or data.get("task")
    frozen = FrozenModel(stored.world_model, pick_device(device))
    if schedule.prior_steps is None and frozen.model.action_block % episodes.frame_stride:
        logger.warning("No action prior is fitted: it needs a frame at the end of every action block.")
        schedule = replace(schedule, prior_steps=0)
    if schedule.prior_steps is None:
        schedule = replace(schedule, prior_steps=PRIOR_STEPS_A_STEP * schedule.offline_steps)
    if schedule.decoder_steps is None:
        schedule = replace(schedule, decoder_steps=schedule.offline_steps)
    if task is None or not frozen.can_plan:
        schedule = replace(schedule, online_rounds=0)
    name = task and resolve(task).task.name
    if task and schedule.offset is None:
        schedule = replace(schedule, offset=resolve(task).task.far_offset)
    if task and schedule.online_rounds:
        Condition.of(task, {"goal_offset": schedule.offset})  # fail now, not after the offline stage
    env_id, metric_settings = resolve(task).env_id if task else "", metric_settings or MetricSettings()
    own = [part for part in (frozen.model, metric) if not isinstance(part, str)]
    job = {
        "weights": [weights_hash(part) for part in own],
        "code": [[code_name(part), source_key_of(part.__module__)] for part in own],
        "metric": [isinstance(metric, str) and metric, metric_settings.plain()],
        "data": data,
        "env": [env_id, task and resolve(task).task.source],
    }

    with resumable(out, {**job, **asdict(schedule), **settings.plain()}) as work:
        with Board(work / "tensorboard") as board:
            parts = fit_offline(
                frozen,
                episodes,
                kappa=schedule.kappa,
                max_gap=schedule.max_gap,
                steps=schedule.offline_steps,
                frames=schedule.frames,
                seed=settings.seed,
                on_step=loss_logger(board, "offline"),
                metric=metric,
                metric_settings=metric_settings,
                prior_steps=schedule.prior_steps or None,
            )
            record = {
                **asdict(schedule),
                **parts.provenance["fit"],
                "online_rounds": schedule.online_rounds,
                **(provenance or {}),
            }
            history = {
                **parts.provenance,
                "task": name,
                "train": stored.provenance.get("train", {}),
                "fit": record,
                "fingerprint": stored.provenance.get("fingerprint"),
            }
            parts = with_calibration(replace(parts, provenance=history), frozen, episodes)
            if schedule.decoder_steps:
                parts = with_decoder(parts, frozen, episodes, schedule.decoder_steps, settings.seed)
            agent = TempoAgent(parts, settings, frozen.device, str(out))
            if frozen.is_large and schedule.online_rounds:
                _say_how_long(agent, schedule)
            record["round_success"] = learn_online(
                agent,
                env_id,
                rounds=schedule.online_rounds,
                episodes=schedule.round_episodes,
                checkpoint=work / "checkpoint.pt",
                board=board,
                goal_offset=schedule.offset,
            )
        agent.provenance["verdict"] = found = judge(agent.parts, frozen, episodes)
        logger.info("\n".join(verdict.lines(found)))
        with atomic(out, overwrite=overwrite, folder=MODEL_FOLDER, work=work) as draft:
            write_agent(draft, agent.parts, settings)
            copy_folder(work / "tensorboard", draft / "tensorboard")
    return agent


def _say_how_long(agent: TempoAgent, schedule: Schedule) -> None:
    size, began = agent.env_kwargs.get("image_size", 224), time.perf_counter()
    agent.plan(*np.zeros((2, size, size, 3), np.uint8))
    plans = 2 * (schedule.offset or 0) / (agent.settings.execute * agent.world_model.action_block)
    seconds = (time.perf_counter() - began) * plans * schedule.online_rounds * schedule.round_episodes
    logger.warning(
        "The online rounds will take up to %d min. --preset fast or fewer --online-rounds take less.",
        math.ceil(seconds / 60),
    )
