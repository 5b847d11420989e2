"""Open Scene's drawer and window, and close them again, which no one picture can ask for.

The first goal is OGBench's first, and the second is the episode's own start. Usage: python tools/in_order.py
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
import tyro
from PIL import Image

from tempo_agents import InOrder, TempoAgent
from tempo_agents.experiments.statistics import success_rate
from tempo_envs.simulator import simulator_of

PICTURE, SHOWN = Path(__file__).parent.parent / "docs/media/in-order.png", 10


def play(agent: TempoAgent, env: gym.Env, seed: int) -> tuple[int, list[np.ndarray]]:
    """How many of the two states it met in their order, by the task's rule, and the frames until then."""
    (frame, info), simulator = env.reset(seed=seed, options={"goal": 1}), simulator_of(env)
    window, goal = env.get_wrapper_attr("window"), InOrder([info["goal"], frame])
    wanted, frames = [window.goal.state, window.start.state], [frame]
    while wanted and len(frames) <= env.get_wrapper_attr("budget"):
        frames.append(env.step(agent.act(frames[-1], goal))[0])
        wanted = wanted[simulator.reached(simulator.state(), wanted[0]) :]
    return 2 - len(wanted), frames


def main(episodes: int = 20, first: int = 5000) -> None:
    agent = TempoAgent.from_pretrained("best/ogbenchscene")
    with gym.make("tempo/OGBenchScene-v0", **agent.env_kwargs) as env:
        played = [play(agent, env, seed) for seed in range(first, first + episodes)]
    for name, least in (("opened", 1), ("opened, then closed", 2)):
        print(name, np.array(success_rate([met >= least for met, _ in played]), float).round(1).tolist())
    _, frames = max(played, key=lambda one: one[0])
    strip = np.hstack([frames[row] for row in np.linspace(0, len(frames) - 1, SHOWN, dtype=int)])
    Image.fromarray(strip.repeat(2, 0).repeat(2, 1)).save(PICTURE)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tyro.cli(main)
