"""Times an evaluation of TEMPO and both floors: `python docs/tools/speed.py pusht scene`."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tempo_agents import TempoAgent, evaluate
from tempo_agents.pretrained.names import NAMES
from tempo_agents.pretrained.recipes import collection_for, recipe_for
from tempo_agents.world_models.training import train_world_model
from tempo_envs.collection import collect
from tempo_envs.registry import resolve

WINDOWS, WORKERS = 100, 2


def untrained_agent(task: str) -> TempoAgent:
    """It costs as much to run as a trained one, and uses up nearly every window's budget."""
    with TemporaryDirectory() as folder:
        data = collect(task, Path(folder, "data.h5"), replace(collection_for(task), episodes=10), workers=1)
        recipe = replace(recipe_for(task), steps=1, rollout_steps=0)
        return TempoAgent.fit(train_world_model(data.path, Path(folder, "model"), recipe), data, steps=1)


def main(name: str) -> None:
    task, shipped = resolve(name).task, f"lewm/{name}"
    agent = TempoAgent.from_pretrained(shipped) if shipped in NAMES else untrained_agent(task.name)
    start = time.perf_counter()
    evaluate(
        {"TEMPO": agent},
        name,
        windows=WINDOWS,
        workers=WORKERS if task.slow_frames else 1,
        goal_offset=task.far_offset,
        render_quality=collection_for(task.name).render_quality,
    )
    print(f"| {name} | {time.perf_counter() - start:.0f} s |")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        main(argument)
