"""What the MuJoCo tasks share: an env is a state vector, and borrows its physics and its camera."""

import threading
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from tempo_envs.simulator import Simulator, Snapshot
from tempo_envs.tasks.mujoco_tasks.camera import Camera, close_renderers_first

_this_thread = threading.local()  # a graphics context belongs to the thread that made it


@dataclass(frozen=True)
class Physics:
    model: mujoco.MjModel
    data: mujoco.MjData
    view: int | mujoco.MjvCamera
    step: Callable[[np.ndarray], object]
    cameras: dict[tuple[int, str], Camera] = field(default_factory=dict)


class MujocoSimulator(Simulator):
    """The state is `qpos` and `qvel`. Each step starts from it alone, so a restored state replays exactly.

    All envs of a task share one `Physics`, since a renderer takes a third of a second and 100 MB to make.
    """

    _state: np.ndarray

    @abstractmethod
    def build(self) -> Physics:
        """The task's simulator under `self.factors`."""

    def restore(self, snapshot: Snapshot) -> bool:
        self._state = snapshot.state.copy()
        return False

    def state(self) -> np.ndarray:
        return self._state.copy()

    def advance(self, action: np.ndarray) -> bool:
        physics = self._borrow()
        physics.step(action.astype(np.float64))
        self._state = np.concatenate([physics.data.qpos, physics.data.qvel])
        return False

    def draw(self) -> np.ndarray:
        physics, look = self._borrow(), (self.drawn_size, self.render_quality)
        if look not in physics.cameras:
            physics.cameras[look] = Camera(physics.model, physics.view, *look)
        mujoco.mj_forward(physics.model, physics.data)
        return physics.cameras[look].draw(physics.data)

    def _borrow(self) -> Physics:
        physics: Physics = shared((self.name, self.variant, *self.factors.items()), self.build)
        data, positions = physics.data, physics.model.nq
        data.qpos, data.qvel = self._state[:positions], self._state[positions:][: physics.model.nv]
        data.qacc_warmstart = 0
        return physics


def shared(key: tuple[Any, ...], make: Callable[[], Any]) -> Any:
    """`make()`, once for each key in each thread."""
    made = vars(_this_thread).setdefault("made", {})
    if key not in made:
        made[key] = make()
        close_renderers_first()  # building may have imported dm_control, whose exit hook ends the display
    return made[key]
