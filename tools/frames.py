"""TEMPO on an agent's cheap frames and on the default ones: `python tools/frames.py lewm/reacher`."""

import sys
import time

import torch

from tempo_agents import TempoAgent, evaluate
from tempo_agents.experiments.statistics import paired_difference, success_rate

WINDOWS, OFFSET = 50, 75


def main(name: str) -> None:
    torch.set_num_threads(1)
    agent, successes, seconds = TempoAgent.from_pretrained(name), [], []
    for keywords in (agent.env_kwargs, {}):
        start = time.process_time()
        results = evaluate({name: agent}, name.split("/")[1], windows=WINDOWS, goal_offset=OFFSET, **keywords)
        seconds.append(time.process_time() - start)
        successes.append(results.conditions[0]["outcomes"][name]["success"])
    cheap, default = (success_rate(one).value for one in successes)
    gap = paired_difference(successes[1], successes[0])
    print(
        f"| `{name}` | {cheap:.0f} | {default:.0f} | {gap.value:+.0f} [{gap.low:.1f}, {gap.high:.1f}] "
        f"| {seconds[1] / seconds[0]:.1f} |"
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        main(argument)
