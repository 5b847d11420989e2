"""Counts the goals of Push-T, among those that best/pusht is scored on, whose block lies on the green T.

Usage: python tools/placed.py
"""

import gymnasium as gym
import numpy as np

from tempo_envs.tasks.pusht import PushT

WINDOWS, OFFSET = range(1000, 1250), 75

if __name__ == "__main__":
    env, placed = gym.make("tempo/PushT-v0", goal_offset=OFFSET, skip_solved=True, image_size=32), 0
    task = env.unwrapped
    assert isinstance(task, PushT)
    for window in WINDOWS:
        env.reset(seed=window)
        goal = env.get_wrapper_attr("window").goal.state
        placed += task.reached(goal, np.concatenate([goal[:2], task._table.goal_pose]))
    print(f"{placed} of {len(WINDOWS)} goals have the block on the green T, by the task's success rule.")
