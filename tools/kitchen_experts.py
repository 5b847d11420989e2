"""How often a RoboCasa task's expert meets RoboCasa's own success rule, and what an episode costs.

Usage: python tools/kitchen_experts.py TASK [EPISODES]
"""

import sys
from time import process_time
from typing import Any

from tempo_envs.registry import resolve

if __name__ == "__main__":
    episodes = int(sys.argv[2]) if len(sys.argv) > 2 else 20
    simulator: Any = resolve(sys.argv[1]).task.make_simulator()
    succeeded = errands = 0
    building = stepping = 0.0
    for seed in range(episodes):
        started = process_time()
        steps, built = simulator.play_expert(seed), process_time()
        successes = [step for step, _ in enumerate(steps, 1) if simulator.kitchen.env._check_success()]
        building, stepping = building + built - started, stepping + process_time() - built
        succeeded, errands = succeeded + bool(successes), errands + simulator.expert.errands_done
        print(f"seed {seed}: first success at step {min(successes, default=None)},", end=" ")
        print(f"{simulator.expert.errands_done} errands done", flush=True)
    print(f"{succeeded} of {episodes} episodes succeed, with {errands / episodes:.1f} errands each.")
    print(f"CPU seconds an episode: {building / episodes:.1f} to build, {stepping / episodes:.1f} to step.")
