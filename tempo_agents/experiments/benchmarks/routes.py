"""What routes cost: building the graph, and steering by it."""

import time
from collections.abc import Iterator
from typing import Any

import torch

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.benchmarks.measures import Row, seconds
from tempo_agents.experiments.rollouts import roll_out
from tempo_agents.metric import Track
from tempo_agents.planning.settings import Settings
from tempo_agents.subgoals.graph import LandmarkGraph
from tempo_envs.batch import EnvBatch

LATENTS, EPISODE_LATENTS, WIDTHS = 1_000_000, 40, (32, 192)
WINDOWS = 10
TASKS = {"lewm/tworoom": ("tempo/TwoRoom-crossroom-v0", None), "lewm/pusht": ("tempo/PushT-v0", 75)}


def time_graphs() -> Iterator[Row]:
    """Of random walks, at the widths of the compact and the full-size latent."""
    for width in WIDTHS:
        steps = torch.randn(LATENTS // EPISODE_LATENTS, EPISODE_LATENTS, width, generator=torch.Generator())
        tracks = [Track(walk, 5) for walk in steps.cumsum_(1)]
        took = seconds({"graph": lambda: LandmarkGraph.build(tracks, 5)}, 1, torch.device("cpu"))  # noqa: B023
        yield {"latents": LATENTS, "width": width, "seconds to build": took["graph"]}


def time_steering(settings: Settings, device: torch.device) -> Iterator[Row]:
    """With compact agents, whose plans are the cheapest: a graph on TwoRoom, and trails on Push-T."""
    for name, (env_id, offset) in TASKS.items():
        agent = TempoAgent.from_pretrained(name, device=device, **{**settings.plain(), "route": True})
        steering, acting = _timed(agent.decider, "aim"), _timed(agent, "act")
        with EnvBatch(env_id, goal_offset=offset, **agent.env_kwargs) as envs:
            roll_out(agent, envs, range(WINDOWS))
        yield {"agent": name, "% of its time spent steering": 100 * sum(steering) / sum(acting)}


def _timed(owner: Any, method: str) -> list[float]:
    plain, times = getattr(owner, method), []

    def timed(*arguments: Any, **keywords: Any) -> Any:
        began = time.perf_counter()
        result = plain(*arguments, **keywords)
        times.append(time.perf_counter() - began)
        return result

    setattr(owner, method, timed)
    return times
