"""A researcher's package, which uses only what tempo-agents makes public."""

import gymnasium as gym
import numpy as np
import torch

import tempo_envs

SIDE, SPEED = 32, 0.02


class Puck(gym.Env):
    """A white blob on black, drawn twice as wide as high, with a Dict observation and lopsided actions."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Dict({"at": gym.spaces.Box(0, 1, (2,), np.float64)})
        self.action_space = gym.spaces.Box(np.float32([-1, -2]), np.float32([1, 2]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.np_random.uniform(0.15, 0.85, 2)
        return {"at": self.at}, {}

    def step(self, action):
        self.at[:] = np.clip(self.at + SPEED * action, 0.15, 0.85)  # in place, as many envs do
        return {"at": self.at}, 0.0, False, False, {}

    def render(self):
        y, x = np.meshgrid(np.linspace(0, 1, SIDE), np.linspace(0, 1, 2 * SIDE), indexing="ij")
        blob = 255 * np.exp(-((x - self.at[0]) ** 2 + (y - self.at[1]) ** 2) / 0.005)
        return np.repeat(blob[..., None], 3, axis=-1).astype(np.uint8)


def close_enough(observation, goal):
    return np.linalg.norm(observation["at"] - goal["at"]) < 0.03


def circle(observation, rng):
    x, y = observation["at"] - 0.5
    return 3 * np.array([-y, x]) + rng.normal(0, 0.5, 2)


gym.register("Puck-v0", entry_point=Puck, max_episode_steps=90)
PUCK = tempo_envs.register_task("Puck-v0", success=close_enough, policy=circle)


def centroid(frames):
    light = torch.as_tensor(frames)[..., 0].float()
    light = light / light.sum((-2, -1), keepdim=True)
    axis = torch.linspace(0, 1, light.shape[-1])
    return torch.stack([light.sum(-2) @ axis, light.sum(-1) @ axis], dim=-1)


class CentroidModel:
    """A world model that is no torch module, with its own context length and block."""

    context_length, action_block = 1, 2

    def encode(self, frames):
        return centroid(frames)

    def rollout(self, latents, past_actions, candidates):
        bound = torch.tensor([1.0, 2.0])
        moves = candidates.unflatten(-1, (2, 2)).clamp(-bound, bound).sum(-2)
        return latents[:, None, -1:] + SPEED * moves.cumsum(2)


def nearest_approach(path, candidates, goal):
    return (path - goal[:, None, None]).norm(dim=-1).amin(-1)


class Homing:
    """An agent that reads every frame, takes no `done`, and answers with a tensor."""

    def reset(self):
        pass

    def act(self, obs, goal):
        return (centroid(goal) - centroid(obs)) / SPEED
