"""The fast preset against the paper's search, on the same 250 windows: `python docs/tools/fast.py pusht`."""

import sys

import torch

from tempo_agents import TempoAgent, evaluate
from tempo_agents.experiments.statistics import paired_difference, success_rate


def main(task: str) -> None:
    agent = TempoAgent.from_pretrained(f"lewm/{task.split('-')[0]}")
    arms = {"exact": agent, "fast": agent.with_settings(preset="fast")}
    outcomes = evaluate(arms, task, **agent.env_kwargs).conditions[0]["outcomes"]
    exact, fast = (outcomes[name]["success"] for name in arms)
    gap = paired_difference(fast, exact)
    rates = " | ".join(f"{success_rate(one).value:.1f}" for one in (exact, fast))
    print(f"| {task} | {rates} | {gap.value:+.1f} [{gap.low:.1f}, {gap.high:.1f}] |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for argument in sys.argv[1:]:
        main(argument)
