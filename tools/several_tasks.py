"""An agent of several tasks beside each task's own: `python tools/several_tasks.py AGENT A.h5 B.h5 ...`.

Flat and TEMPO have the `fast` search. For them, F_phi is fitted to the shared world model on the same data.
"""

from typing import Any

import torch
import tyro

from tempo_agents import TempoAgent, evaluate
from tempo_datasets import open_dataset
from tempo_datasets.joined import Joined


def main(agent: str, datasets: tuple[str, ...], /, windows: int = 50, first_window: int = 5000) -> None:
    shared, data = TempoAgent.from_pretrained(agent), Joined([open_dataset(one) for one in datasets])
    papers = TempoAgent.fit(shared.world_model, data, preset="fast")
    for task in (one.record["task"].lower() for one in data.parts):
        own = TempoAgent.from_pretrained(f"lewm/{task}", preset="fast")
        arms = {
            "own flat": own.with_settings(weight=0),
            "own TEMPO": own,
            "shared flat": papers.with_settings(weight=0),
            "shared TEMPO": papers,
            "shared recipe": shared,
        }
        keywords: dict[str, Any] = {"image_size": 64, "render_quality": "light", "skip_solved": True}
        rows = evaluate(arms, task, windows=range(first_window, first_window + windows), **keywords).rows()
        rates = [f"{row['success']:.0f}" for row in rows[1 : 2 + len(arms)]]
        print(f"| {task} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tyro.cli(main)
