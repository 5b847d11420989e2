"""Observations of a task whose protocol gives an agent more than frames."""

from typing import Any

import gymnasium as gym
import numpy as np

from tempo_datasets.dataset import PIXELS
from tempo_envs.simulator import simulator_of


class Proprioception(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Gives a dict of `pixels` and the task's measured vectors."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        vectors = {
            name: gym.spaces.Box(-np.inf, np.inf, values.shape, np.float64)
            for name, values in simulator_of(env).proprioception().items()
        }
        self.observation_space = gym.spaces.Dict({PIXELS: env.observation_space, **vectors})

    def observation(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        return {PIXELS: observation, **simulator_of(self.env).proprioception()}


def frame_of(observation: Any) -> np.ndarray:
    return observation[PIXELS] if isinstance(observation, dict) else observation
