"""From a trained world model to an agent: the offline fit, then the online rounds."""

import logging
import math
import os
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from tempo_agents.agent import TempoAgent
from tempo_agents.board import Board
from tempo_agents.devices import pick_device
from tempo_agents.experiments.conditions import Condition
from tempo_agents.experiments.online import learn_online, loss_logger
from tempo_agents.making.fitting import fit_parts
from tempo_agents.making.judging import judged
from tempo_agents.making.loading import episodes_for
from tempo_agents.making.schedule import Schedule
from tempo_agents.metric import MetricSettings
from tempo_agents.metric.registry import PAPERS, Choice, learns_offline_only, require_metric
from tempo_agents.parts import Parts
from tempo_agents.planning.settings import SearchSettings, Settings
from tempo_agents.pretrained.sources import read_source
from tempo_agents.pretrained.storage import WORLD_MODEL_ALONE, Stored, code_name, write_agent
from tempo_agents.world_models import WorldModel, verdict
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.protocol import FrozenModel, weights_hash
from tempo_datasets import Dataset, InputError, Source
from tempo_datasets.files import PathLike, atomic, copy_folder, require_free, resumable
from tempo_datasets.source import source_key_of
from tempo_envs.registry import resolve

logger = logging.getLogger(__name__)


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
    other_data: Mapping[str, Dataset] | None = None,
    start: Parts | None = None,
    hold: str | None = None,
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
    if task is None or not frozen.can_plan or learns_offline_only(metric):
        schedule = replace(schedule, online_rounds=0)
    name = task and resolve(task).task.name
    if task and schedule.offset is None:
        schedule = replace(schedule, offset=resolve(task).task.far_offset)
    if task and schedule.online_rounds:
        Condition.of(task, {"goal_offset": schedule.offset})  # fail now, not after the offline stage
    env_id, metric_settings = resolve(task).env_id if task else "", metric_settings or MetricSettings()
    own = [part for part in (frozen.model, metric) if not isinstance(part, str)]
    job = {
        "weights": [weights_hash(part) for part in (*own, start and start.metric)],
        "code": [[code_name(part), source_key_of(part.__module__)] for part in own],
        "metric": [isinstance(metric, str) and metric, metric_settings.plain()],
        "data": data,
        "hold": hold,
        "env": [env_id, task and resolve(task).task.source],
    }

    with resumable(out, {**job, **asdict(schedule), **settings.plain()}) as work:
        with Board(work / "tensorboard") as board:
            parts = fit_parts(
                frozen,
                episodes,
                schedule,
                settings.seed,
                metric,
                metric_settings,
                history={**stored.provenance, "task": name},
                other_data=other_data,
                start=start,
                hold=hold,
                work=work,
                on_step=loss_logger(board, "offline"),
            )
            (record := parts.provenance["fit"]).update(provenance or {})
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
        if schedule.online_rounds:  # which have changed the distance
            agent.provenance["verdict"] = judged(agent.parts, frozen, episodes).provenance["verdict"]
        logger.info("\n".join(verdict.lines(agent.provenance["verdict"])))
        with atomic(out, overwrite=overwrite, folder=MODEL_FOLDER, work=work) as draft:
            write_agent(draft, agent.parts, settings)
            copy_folder(work / "tensorboard", draft / "tensorboard")
    return agent


def _say_how_long(agent: TempoAgent, schedule: Schedule) -> None:
    size, began = agent.decider.model.image_size or 224, time.perf_counter()
    agent.plan(*np.zeros((2, size, size, 3), np.uint8))
    plans = 2 * (schedule.offset or 0) / (agent.settings.execute * agent.world_model.action_block)
    seconds = (time.perf_counter() - began) * plans * schedule.online_rounds * schedule.round_episodes
    logger.warning(
        "The online rounds will take up to %d min. --preset fast or fewer --online-rounds take less.",
        math.ceil(seconds / 60),
    )
