"""Searches for the ant's gait with the cross-entropy method, and prints it with its speed."""

from itertools import islice

import numpy as np

from tempo_envs.tasks.mujoco_tasks.ant import AntUMaze
from tempo_envs.tasks.mujoco_tasks.gait import Gait

FIRST_GUESS = Gait(period=8, swing=0.5, reach=0.1, lift=0.3, stance=0.9, lead=1.6, stiffness=2, damping=0.2)
SPREAD = Gait(period=2, swing=0.2, reach=0.2, lift=0.15, stance=0.15, lead=0.8, stiffness=0.8, damping=0.1)
ROUNDS, SAMPLES, ELITES, STEPS = 8, 32, 6, 25


def speed(ant: AntUMaze, gait: Gait, seeds: range) -> float:
    """Metres a step from the start, counting a fall as none."""
    ant.gait, total = gait, 0.0
    for seed in seeds:
        steps, start = ant.play_expert(seed), ant.state()
        list(islice(steps, STEPS))
        total += ant.upright(ant.state()) * float(np.linalg.norm((ant.state() - start)[:2]))
    return total / len(seeds) / STEPS


def main() -> None:
    ant, rng = AntUMaze(), np.random.default_rng(0)
    mean, spread = np.array(FIRST_GUESS), np.array(SPREAD)
    for turn in range(ROUNDS):
        samples = rng.normal(mean, spread, (SAMPLES, len(mean)))
        train_seeds = range(8 * turn, 8 * turn + 8, 2)
        elites = samples[np.argsort([-speed(ant, Gait(*one), train_seeds) for one in samples])[:ELITES]]
        mean, spread = elites.mean(0), (spread + elites.std(0)) / 2
    gait = Gait(*mean.round(2).tolist())
    print(gait, f"{speed(ant, gait, range(1000, 1040, 2)):.3f} m a step")


if __name__ == "__main__":
    main()
