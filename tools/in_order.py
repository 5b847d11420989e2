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
from tempo_envs.simulator import simulator_of

PICTURE, SHOWN = Path(__file__).parent.parent / "docs/media/in-order.png", 10


def play(agent: TempoAgent, env: gym.Env, seed: int, steps: int) -> tuple[int, list[np.ndarray]]:
    """How many of the two states it met in their order, by the task's rule, and the frames until then."""
    (frame, info), simulator = env.reset(seed=seed, options={"goal": 1}), simulator_of(env)
    window, goal = env.get_wrapper_attr("window"), InOrder([info["goal"], frame][:steps])
    wanted, frames = [window.goal.state, window.start.state], [frame]
    while wanted and len(frames) <= env.get_wrapper_attr("budget"):
        frames.append(env.step(agent.act(frames[-1], goal))[0])
        wanted = wanted[simulator.reached(simulator.state(), wanted[0]) :]
    return 2 - len(wanted), frames


def main(episodes: int = 10, first: int = 5000) -> None:
    agent = TempoAgent.from_pretrained("best/ogbenchscene")
    with gym.make("tempo/OGBenchScene-v0", **agent.env_kwargs) as env:
        for steps, name in enumerate(("shown only the open scene", "shown both in order"), 1):
            played = [play(agent, env, seed, steps) for seed in range(first, first + episodes)]
            opened, closed = (sum(met >= least for met, _ in played) for least in (1, 2))
            print(f"{name}: of {episodes}, {opened} opened, and {closed} then closed", flush=True)
    _, frames = min(played, key=lambda one: len(one[1]))  # the quickest
    strip = np.hstack([frames[row] for row in np.linspace(0, len(frames) - 1, SHOWN, dtype=int)])
    Image.fromarray(strip.repeat(2, 0).repeat(2, 1)).save(PICTURE)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tyro.cli(main)
