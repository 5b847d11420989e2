"""The fast preset against the paper's search, on the same windows: `python tools/fast.py pusht`."""

import torch
import tyro

from tempo_agents import TempoAgent, evaluate
from tempo_agents.experiments.statistics import paired_difference, success_rate


def main(task: str, /, model: str | None = None, windows: int = 250, offset: int | None = None) -> None:
    agent = TempoAgent.from_pretrained(model or f"lewm/{task.split('-')[0]}")
    arms = {"exact": agent, "fast": agent.with_settings(preset="fast")}
    results = evaluate(arms, task, windows=windows, goal_offset=offset, **agent.env_kwargs)
    random, exact, fast = (results.conditions[0]["outcomes"][name]["success"] for name in ("random", *arms))
    gap = paired_difference(fast, exact)
    rates = " | ".join(f"{success_rate(one).value:.1f}" for one in (random, exact, fast))
    print(f"| {task} | {windows} | {rates} | {gap.value:+.1f} [{gap.low:.1f}, {gap.high:.1f}] |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    tyro.cli(main)
