"""OGBench's scripted arm experts, with their targets and their randomness taken out of the shared env."""

from typing import Any

import numpy as np
from ogbench.manipspace.oracles.markov.button_markov import ButtonMarkovOracle
from ogbench.manipspace.oracles.markov.cube_markov import CubeMarkovOracle
from ogbench.manipspace.oracles.markov.drawer_markov import DrawerMarkovOracle
from ogbench.manipspace.oracles.markov.window_markov import WindowMarkovOracle

ORACLES = {
    "cube": CubeMarkovOracle,
    "button": ButtonMarkovOracle,
    "drawer": DrawerMarkovOracle,
    "window": WindowMarkovOracle,
}
ABOVE_WINDOW = 0.3


class Errand:
    """Moves one thing to a random target, and then the arm to a random place."""

    def __init__(self, env: Any, rng: np.random.Generator) -> None:
        env.np_random = np.random.default_rng(rng.integers(2**31))
        env.set_new_target(return_info=False)
        self._target = {name: value for name, value in env.compute_ob_info().items() if "/target_" in name}
        kind, (low, high) = self._target["privileged/target_task"], env._arm_sampling_bounds.copy()
        low[2] = ABOVE_WINDOW if kind == "window" else low[2]
        self._oracle = ORACLES[kind](env=None)
        # In place of its reset, which draws from NumPy's global generator.
        vars(self._oracle).update(
            _step=0, _final_pos=rng.uniform(low, high), _final_yaw=rng.uniform(-np.pi, np.pi)
        )

    @property
    def done(self) -> bool:
        return self._oracle.done

    def action(self, seen: dict[str, Any]) -> np.ndarray:
        return self._oracle.select_action(None, seen | self._target)
