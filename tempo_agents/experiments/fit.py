"""From a trained world model to an agent: the offline schedule, then the online rounds."""

import logging
import math
import shutil
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from tempo_agents.agent import TempoAgent
from tempo_agents.devices import pick_device
from tempo_agents.experiments.conditions import Condition
from tempo_agents.experiments.online import ROUND_EPISODES, ROUNDS, learn_online, loss_logger
from tempo_agents.metric.learner import OFFLINE_STEPS
from tempo_agents.planning.settings import SearchSettings, Settings
from tempo_agents.pretrained.episodes import describe
from tempo_agents.pretrained.fitting import fit_offline
from tempo_agents.pretrained.loading import episodes_for
from tempo_agents.pretrained.sources import read_source
from tempo_agents.pretrained.storage import write_agent
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.protocol import FrozenModel, weights_hash
from tempo_datasets import InputError
from tempo_datasets.errors import require_whole
from tempo_datasets.files import PathLike, atomic, require_free, resumable
from tempo_envs.registry import resolve

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    """The defaults are the paper's."""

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

    def __post_init__(self) -> None:
        require_whole(0, offline_steps=self.offline_steps, online_rounds=self.online_rounds)
        require_whole(1, round_episodes=self.round_episodes)


def fit_agent(
    model: PathLike,
    dataset: PathLike | None,
    task: str,
    out: PathLike,
    schedule: Schedule | None = None,
    search: SearchSettings | None = None,
    *,
    size: str = "compact",
    device: str = "auto",
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> TempoAgent:
    """Fit F_phi to the world model in `model`, a name or folder, and save it. A killed run resumes.

    A full-size model needs no `dataset`: its episodes are then simulated on the spot.
    """
    out, schedule = Path(out), schedule or Schedule()
    settings = Settings(**(search or SearchSettings()).plain())
    require_free(out, overwrite, MODEL_FOLDER)
    scenario = resolve(task)
    if scenario.variant or scenario.shift:
        raise InputError(
            f"F_phi is fitted on the plain task, so set --task {scenario.task.name.lower()}. "
            "`tempo shifts --learn-online` lets it learn under a shift."
        )
    stored = read_source(model, size, task, dataset is not None)
    episodes = episodes_for(model, stored, dataset)
    data = describe(episodes)
    if (found := data.get("task")) not in (None, scenario.task.name):
        raise InputError(f"{dataset} is of {found}, not of {scenario.task.name}. Set --task to match.")
    if schedule.offset is None:
        schedule = replace(schedule, offset=scenario.task.far_offset)
    if schedule.online_rounds:
        Condition.of(task, {"goal_offset": schedule.offset})  # fail now, not after the offline stage
    frozen = FrozenModel(stored.world_model, pick_device(device))
    job = {"model": weights_hash(frozen.model), "data": data, "env": scenario.env_id}

    with resumable(out, {**job, **asdict(schedule), **settings.plain()}) as work:
        with SummaryWriter(work / "tensorboard") as board:
            parts = fit_offline(
                frozen,
                episodes,
                kappa=schedule.kappa,
                max_gap=schedule.max_gap,
                steps=schedule.offline_steps,
                frames=schedule.frames,
                seed=settings.seed,
                on_step=loss_logger(board, "offline"),
            )
            record = {
                **asdict(schedule),
                **parts.provenance["fit"],
                "online_rounds": schedule.online_rounds,
                **(provenance or {}),
            }
            history = {"task": scenario.task.name, "train": stored.provenance.get("train", {}), "fit": record}
            agent = TempoAgent(replace(parts, provenance=history), settings, frozen.device, str(out))
            if agent.size == "full" and schedule.online_rounds:
                _say_how_long(agent, schedule)
            record["round_success"] = learn_online(
                agent,
                scenario.env_id,
                rounds=schedule.online_rounds,
                episodes=schedule.round_episodes,
                checkpoint=work / "checkpoint.pt",
                board=board,
                goal_offset=schedule.offset,
            )
        with atomic(out, overwrite=overwrite, folder=MODEL_FOLDER, work=work) as draft:
            write_agent(draft, agent.parts, settings)
            shutil.copytree(work / "tensorboard", draft / "tensorboard")
    return agent


def _say_how_long(agent: TempoAgent, schedule: Schedule) -> None:
    size, began = agent.env_kwargs["image_size"], time.perf_counter()
    agent.plan(*np.zeros((2, size, size, 3), np.uint8))
    plans = 2 * (schedule.offset or 0) / (agent.settings.execute * agent.world_model.action_block)
    seconds = (time.perf_counter() - began) * plans * schedule.online_rounds * schedule.round_episodes
    logger.warning(
        "The online rounds will take up to %d min. --preset fast or fewer --online-rounds take less.",
        math.ceil(seconds / 60),
    )
