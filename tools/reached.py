"""How often `agent.reached` agrees with a task's success rule, on as many failed final frames as successful.

The episodes are those of the task's lewm/ agent with the fast search, and a budget that is short enough for
many to fail near their goals. Usage: python tools/reached.py --task pusht
"""

from collections.abc import Iterator
from itertools import count

import gymnasium as gym
import numpy as np
import tyro

from tempo_agents import TempoAgent
from tempo_agents.experiments.statistics import success_rate
from tempo_envs.registry import resolve

SETTINGS = {"tworoom": {"goal_offset": 75, "budget": 25}, "pusht": {"goal_offset": 25, "budget": 50}}


def final_frames(agent: TempoAgent, task: str, split: str) -> Iterator[tuple[bool, np.ndarray, np.ndarray]]:
    """Each window's outcome, last frame and goal."""
    keywords = {**agent.env_kwargs, **SETTINGS[task], "split": split, "skip_solved": True}
    with gym.make(resolve(task).env_id, **keywords) as env:
        for window in count():
            (frame, info), over = env.reset(seed=window), False
            agent.reset()
            while not over:
                frame, _, terminated, truncated, info = env.step(agent.act(frame, info["goal"]))
                over = terminated or truncated
            yield info["success"], frame, info["goal"]


def agreement(task: str, each: int = 100, split: str = "eval") -> None:
    """Print the agreement on the first so many successes and failures."""
    agent = TempoAgent.from_pretrained(f"lewm/{task}", preset="fast")
    agreed: dict[bool, list[bool]] = {True: [], False: []}
    for success, frame, goal in final_frames(agent, task, split):
        agreed[success].append(bool(agent.reached(frame, goal)) == success)
        if min(map(len, agreed.values())) == each:
            break
    successes, failures = agreed[True][:each], agreed[False][:each]
    for name, some in (("successes", successes), ("failures", failures), ("both", successes + failures)):
        print(f"{name}: {np.array(success_rate(some), float).round(1).tolist()}")


if __name__ == "__main__":
    tyro.cli(agreement)
