"""Agents on the same windows, paired with the first: `python tools/paired.py pusht runs/a runs/b`."""

from typing import Any

import torch
import tyro

from tempo_agents import TempoAgent, evaluate
from tempo_agents.experiments.statistics import paired_difference, success_rate
from tempo_envs.registry import resolve


def main(
    task: str,
    agents: tuple[str, ...],
    /,
    windows: int = 250,
    first_window: int = 5000,
    same_settings: bool = False,
) -> None:
    """With `same_settings`, all plan as the first does."""
    arms = {name: TempoAgent.from_pretrained(name) for name in agents}
    first = arms[agents[0]]
    for agent in arms.values() if same_settings else ():
        agent.settings = first.settings
    keywords: dict[str, Any] = first.env_kwargs | (
        {} if resolve(task).task.step_limit else {"skip_solved": True}
    )
    results = evaluate(dict(arms), task, windows=range(first_window, first_window + windows), **keywords)
    outcomes = {name: one["success"] for name, one in results.conditions[0]["outcomes"].items()}
    for name in ("random", *arms):
        rate, gap = success_rate(outcomes[name]), paired_difference(outcomes[name], outcomes[agents[0]])
        print(
            f"| {name} | {rate.value:.1f} [{rate.low:.1f}, {rate.high:.1f}] "
            f"| {gap.value:+.1f} [{gap.low:.1f}, {gap.high:.1f}] |"
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    tyro.cli(main)
