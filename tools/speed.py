"""Time and memory of one arm on 100 far windows: `python tools/speed.py pusht scene`."""

import sys
import time

import psutil
import torch

from tempo_agents import TempoAgent
from tempo_agents.experiments.rollouts import roll_out
from tempo_envs.batch import EnvBatch
from tempo_envs.registry import resolve

WINDOWS, ENVS, CORES = 100, 25, 2


def main(name: str) -> None:
    task, agent, me = resolve(name).task, TempoAgent.from_pretrained(f"lewm/{name}"), psutil.Process()
    quality = agent.env_kwargs.get("render_quality", "default")
    keywords = {"goal_offset": task.far_offset, "frame_stride": 5, "render_quality": quality}
    start, memory = time.perf_counter(), 0
    with EnvBatch(task.env_id(), CORES if task.slow_frames else 1, **keywords) as envs:
        for first in range(0, WINDOWS, ENVS):
            roll_out(agent, envs, range(first, first + ENVS))
            memory = max(memory, sum(one.memory_info().rss for one in [me, *me.children()]))
    print(f"| {name} | {time.perf_counter() - start:.0f} s | {memory / 1e9:.1f} GB |")


if __name__ == "__main__":
    torch.set_num_threads(CORES)
    for argument in sys.argv[1:]:
        main(argument)
