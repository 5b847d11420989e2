"""A discrete env, and the recordings of a robot with two cameras that is commanded by absolute targets."""

import gymnasium as gym
import numpy as np

import tempo_envs

from outside_lab import Puck, close_enough

MOVES = {3: (0, 0), 4: (1, 0), 5: (0, -1), 6: (-1, 0), 7: (0, 1)}


class KeyPuck(Puck):
    """Its actions start from 3, and neighbours among them are not alike."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.action_space = gym.spaces.Discrete(5, start=3)

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(np.array(MOVES[action]))


gym.register("KeyPuck-v0", entry_point=KeyPuck, max_episode_steps=60)
KEY_PUCK = tempo_envs.register_task("KeyPuck-v0", success=close_enough)


def seen_at(place):
    """The front camera shows x alone and the side camera y alone."""
    bars = np.exp(-((np.linspace(0, 1, 32) - np.reshape(place, (2, 1)) + 2) ** 2) / 0.005)
    front, side = (np.broadcast_to(255 * bar[:, None], (24, 32, 3)).astype(np.uint8) for bar in bars)
    return {"front": front, "side": side, "joints": np.array(place, np.float32)}


def robot_recording(episodes=20, steps=40):
    """The joints, from 2 to 3, are at each target by the next step."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(episodes):
        place, heading = rng.uniform(2.2, 2.8, 2), np.zeros(2)
        for step in range(steps):
            heading = rng.normal(0, 0.015, 2) if step % 5 == 0 else heading
            target = (place + heading).clip(2.1, 2.9)
            rows.append({**seen_at(place), "action": target})
            place = target
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]} | {
        "ep_len": np.full(episodes, steps)
    }
