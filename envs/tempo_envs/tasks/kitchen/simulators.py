"""Pick-and-Place and Kitchen-Nav: their actions, their success rules, and a scene for each episode."""

import threading
from abc import abstractmethod
from typing import Any, Protocol
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np

from tempo_datasets.errors import InputError
from tempo_envs.simulator import Simulator, Snapshot
from tempo_envs.tasks.kitchen.floor import FloorGrid
from tempo_envs.tasks.kitchen.install import require_robocasa
from tempo_envs.tasks.kitchen.navigator import Navigator
from tempo_envs.tasks.kitchen.porter import Porter
from tempo_envs.tasks.kitchen.robot import COMMAND_AXES, Pose, Sight
from tempo_envs.tasks.kitchen.scenery import Scenery
from tempo_envs.tasks.kitchen.script import Script

ITEM_DISTANCE, BASE_DISTANCE, HEADING_COSINE = 0.05, 0.20, 0.95
EXPERT_NOISE = 0.05


class Kitchen(Protocol):
    """One scene. It keeps no state between calls, so envs can share it."""

    scenery: str
    start: np.ndarray

    def step(self, state: np.ndarray, command: np.ndarray) -> np.ndarray: ...

    def draw(self, state: np.ndarray, size: int, quality: str) -> np.ndarray: ...

    def floor_grid(self) -> FloorGrid: ...

    def stops(self) -> list[Pose]:
        """Where the base stands at each fixture. The first is the task's own target."""

    def spots(self) -> tuple[Pose, np.ndarray, np.ndarray]:
        """Where the base stands at the sink, and where the thing rests in the sink and on the counter."""


# A kitchen takes seconds and hundreds of MB to build, and its graphics belong to the thread that built it.
_in_use: WeakValueDictionary[object, Kitchen] = WeakValueDictionary()


class KitchenSimulator(Simulator):
    episode_steps = 300
    shares_windows = True
    robocasa_task: str
    axes: slice  # of a command

    def __init__(self, **view: Any) -> None:
        super().__init__(**view)
        self.require_install()
        self.action_space = gym.spaces.Box(-1, 1, np.zeros(COMMAND_AXES)[self.axes].shape, np.float32)
        self._kitchen: Kitchen | None = None
        self._source: int | str = 0
        self.expert: Script | None = None

    require_install = staticmethod(require_robocasa)

    def build(self, source: int | Scenery) -> Kitchen:
        from tempo_envs.tasks.kitchen.robocasa_kitchen import RoboCasaKitchen

        return RoboCasaKitchen(self.robocasa_task, source)

    @abstractmethod
    def hire_expert(self, rng: np.random.Generator) -> Script: ...

    @property
    def kitchen(self) -> Kitchen:
        if self._kitchen is None:
            owner, source = (type(self), threading.get_ident()), self._source
            self.require_install()  # it may have been unpickled in a new process
            self._kitchen = kitchen = _in_use.get((owner, source)) or self.build(
                Scenery.parse(source) if isinstance(source, str) else source
            )
            _in_use[owner, source] = _in_use[owner, kitchen.scenery] = kitchen
        return self._kitchen

    def _enter(self, source: int | str) -> None:
        """The scene that a seed draws, or a stored one."""
        self.expert = None
        if not (self._kitchen and source in (self._source, self._kitchen.scenery)):
            self._kitchen, self._source = None, source

    def begin(self, seed: int) -> None:
        self._enter(int(seed))
        self._state = self.kitchen.start

    def scenery(self) -> str:
        return self.kitchen.scenery

    def restore(self, snapshot: Snapshot) -> bool:
        if snapshot.scenery is None:
            raise InputError(f"{self.name} needs each episode's stored scene. Use `tempo collect`.")
        self._enter(snapshot.scenery)
        self._state = snapshot.state.copy()
        return False

    def state(self) -> np.ndarray:
        return self._state.copy()

    def advance(self, action: np.ndarray) -> bool:
        command = np.zeros(COMMAND_AXES)
        command[self.axes] = action
        self._state = self.kitchen.step(self._state, command)
        return False

    def draw(self) -> np.ndarray:
        return self.kitchen.draw(self._state, self.drawn_size, self.render_quality)

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        self.expert = self.expert or self.hire_expert(rng)
        action = self.expert.command(Sight.of(self._state))[self.axes]
        return action + rng.normal(0, EXPERT_NOISE, action.shape)

    def close(self) -> None:
        self._kitchen = self.expert = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kitchen": None, "expert": None}


class RoboCasaPickPlace(KitchenSimulator):
    """The hand forward, left and up; the grip; the base forward and left."""

    name, robocasa_task, axes = "RoboCasaPickPlace", "PickPlaceCounterToSink", slice(0, 6)

    def hire_expert(self, rng: np.random.Generator) -> Script:
        return Porter(*self.kitchen.spots(), rng)

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """Of the object, in metres."""
        return float(np.linalg.norm(Sight.of(state).item - Sight.of(goal_state).item))

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        return self.error(state, goal_state) <= ITEM_DISTANCE


class RoboCasaNav(KitchenSimulator):
    """The base forward, left and anticlockwise."""

    name, robocasa_task, axes = "RoboCasaNav", "NavigateKitchen", slice(4, 7)

    def hire_expert(self, rng: np.random.Generator) -> Script:
        return Navigator(self.kitchen.floor_grid(), self.kitchen.stops(), rng)

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """Of the base, in metres."""
        return float(np.linalg.norm(Sight.of(state).base - Sight.of(goal_state).base))

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        here, goal = Sight.of(state), Sight.of(goal_state)
        near = self.error(state, goal_state) <= BASE_DISTANCE
        return bool(near and np.cos(here.heading - goal.heading) >= HEADING_COSINE)
