"""A change to the scene or its dynamics."""

from typing import Any

import gymnasium as gym
import numpy as np

from tempo_envs.simulator import simulator_of


class FactorShift(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Starts every episode with one of the task's factors changed, such as `door_moved`.

    The shift travels with each reset, so the same simulator can cut its windows unshifted.
    """

    def __init__(self, env: gym.Env, shift: str, severity: float = 1.0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, shift=shift, severity=severity)
        gym.Wrapper.__init__(self, env)
        self._factors = simulator_of(env).shifted_factors(shift, severity)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        options = options or {}
        factors = {**options.get("factors", {}), **self._factors}
        return self.env.reset(seed=seed, options={**options, "factors": factors})
