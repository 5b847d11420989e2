"""What a task has to provide, and the Gymnasium env that it becomes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np

from tempo_datasets.errors import InputError, require_choice, require_whole
from tempo_datasets.frames import resize

METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}
RENDER_QUALITIES = ("default", "light", "fast")
MAX_IMAGE_SIZE, LEAST_DRAWN_SIZE = 1024, 224
DETOUR_CHANCE, DETOUR_STEPS = 0.15, (5, 20)  # at each of the expert's steps, and for how long
_EXPERT_STREAM = 1


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A moment of an episode. A task restores it from the state, or else from the seed and actions."""

    seed: int
    actions: np.ndarray
    state: np.ndarray
    replays: bool = True  # False in others' data, where the seed is none of ours
    scenery: str | None = None
    goal: Any = None  # which of a task's own goals the episode has
    at_goal: bool = False  # it stands for that goal, which no recorded actions lead to


@dataclass(frozen=True, eq=False)
class Window:
    """A start, a goal, and expert actions that lead from one to the other."""

    start: Snapshot
    goal: Snapshot
    actions: np.ndarray
    source_episode: int | None = None  # of a file whose episodes may have been cut into chunks


class Simulator(gym.Env[np.ndarray, np.ndarray], ABC):
    """A task's physics, seen as frames. It has no goal and no budget: `GoalWindow` adds both.

    `reset` takes the options `start`, a `Snapshot`, and `factors`, values from `shifted_factors`.
    """

    metadata = METADATA
    action_space: Any  # a Box, or a Discrete, whose action is recorded as one axis of whole numbers
    name: str
    episode_steps: int
    # Others' states are from another simulator, so only their actions are kept, in chunks of episode_steps.
    replays_recordings = False
    # Cutting a window takes so long that envs which run the same one share it.
    shares_windows = False
    # When `advance` says that an episode is over, it is so for any agent, and not only for the expert.
    ends_itself = False

    def __init__(
        self,
        image_size: int = 224,
        frame_stride: int = 1,
        render_quality: str = "default",
        render_mode: str | None = "rgb_array",
        variant: str | None = None,
    ) -> None:
        require_whole(1, image_size=image_size, frame_stride=frame_stride)
        if image_size > MAX_IMAGE_SIZE:
            raise InputError(f"image_size can be at most {MAX_IMAGE_SIZE}, got {image_size}.")
        require_choice("render_quality", render_quality, RENDER_QUALITIES)
        if render_mode is not None:
            require_choice("render_mode", render_mode, METADATA["render_modes"])
        self.image_size, self.frame_stride = image_size, frame_stride
        self.render_quality, self.render_mode, self.variant = render_quality, render_mode, variant
        self.observation_space = gym.spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)
        self.factors: Mapping[str, float] = {}
        self._steps = 0
        self._frame = np.zeros((image_size, image_size, 3), np.uint8)

    @property
    def drawn_size(self) -> int:
        """For a task that can draw at any size. A smaller frame is averaged down, as an agent would do it."""
        return max(self.image_size, LEAST_DRAWN_SIZE)

    @property
    def discrete(self) -> bool:
        return isinstance(self.action_space, gym.spaces.Discrete)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return bounds_of(self.action_space)

    def action_record(self) -> dict[str, Any]:
        """What a data set says of its task's actions."""
        record = {"action_bounds": [bound.tolist() for bound in self.bounds]}
        return {**record, "discrete": True} if self.discrete else record

    @abstractmethod
    def begin(self, seed: int) -> None:
        """Start the expert episode that `seed` stands for, under `self.factors`."""

    @abstractmethod
    def advance(self, action: np.ndarray) -> bool:
        """Take one step without drawing, and say whether the expert's episode is over."""

    @abstractmethod
    def draw(self) -> np.ndarray:
        """The present frame at any size, with no goal marker."""

    @abstractmethod
    def state(self) -> np.ndarray:
        """A new array with what `reached` and `restore` need."""

    @abstractmethod
    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        """The task's success rule."""

    @abstractmethod
    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        """What the policy behind the training data does now."""

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float | None:
        """The distance that the success rule bounds, in the task's own units. None if it has none."""
        return None

    def restore(self, snapshot: Snapshot) -> bool:
        """Go to `snapshot`, and say whether `self.factors` forced a different state."""
        self.begin(snapshot.seed)
        for action in snapshot.actions:
            self.advance(action)
        return False

    def shifted_factors(self, shift: str, severity: float) -> dict[str, float]:
        """The values of `self.factors` that stand for a factor shift."""
        raise InputError(f"{self.name} has no factor shift {shift!r}.")

    def variant_window(self, variant: str, seed: int) -> Window:
        """A window of a variant that draws its own start and goal."""
        raise InputError(f"{self.name} has no variant {variant!r}.")

    def own_window(self, seed: int, goal: Any = None) -> Window:
        """The episode of that seed, in a task with its own starts and goals. `goal` picks among those."""
        raise InputError(
            f"{self.name} cuts its goals from episodes, so reset takes none. Give the agent your goal "
            "directly, or for an env of your own use register_task(goal=...)."
        )

    def proprioception(self) -> dict[str, np.ndarray]:
        """What the task's protocol shows an agent beside the frame."""
        return {}

    def score(self, state: np.ndarray, goal_state: np.ndarray) -> float | None:
        """From 0 to 1, where the task's protocol reports an episode's best beside its success."""
        return None

    def keeps(self, states: np.ndarray) -> bool:
        """Whether a recorded episode goes into a data set."""
        return True

    def floor_plan(self) -> np.ndarray | None:
        """States on an even grid over the floor, for pictures, in a task where one small thing moves."""
        return None

    def detour(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Endless careless actions. They show a world model what the expert never does."""
        while True:
            yield random_action(self.action_space, rng)

    def vary_target(self, rng: np.random.Generator) -> None:
        """Give the expert a random target for this episode, in a task where it always has the same one."""
        raise InputError("This task's expert has no fixed target to vary. Leave varied_share at 0.")

    def scene(self) -> int | None:
        """A label that episodes with the same scenery share, for a task whose scenery varies."""
        return None

    def scenery(self) -> str | None:
        """Text that `restore` builds this episode's scene from, for a task whose state does not hold it."""
        return None

    def admits(self, window: Window) -> bool:
        """Whether a window that is cut from an episode passes the task's filters."""
        return True

    def allows(self, state: np.ndarray) -> bool:
        """Whether a state of others' data can occur here. Some tasks have states of the same width."""
        return True

    def worth_replaying(self, states: np.ndarray) -> bool:
        """For a chunk's recorded states, in a task that `replays_recordings`."""
        return True

    def subsets(self, window: Window) -> list[str]:
        """The names of the kinds of window, reported on their own, that this one is of."""
        return []

    def play_expert(self, seed: int, detours: bool = False) -> Iterator[np.ndarray]:
        """Begin an expert episode now. The iterator takes its steps, and yields each action taken."""
        self.begin(seed)
        return self._take(self._expert_actions(np.random.default_rng([_EXPERT_STREAM, seed]), detours))

    def _expert_actions(self, rng: np.random.Generator, detours: bool) -> Iterator[np.ndarray]:
        while True:
            if detours and rng.random() < DETOUR_CHANCE:
                yield from islice(self.detour(rng), int(rng.integers(*DETOUR_STEPS)))
            yield self.expert_action(rng)

    def _take(self, actions: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        for action in map(self._checked, islice(actions, self.episode_steps)):
            over = self.advance(action)
            yield action
            if over:
                return

    def observe(self) -> np.ndarray:
        return np.array(resize(self.draw(), self.image_size), order="C")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        self.factors = options.get("factors", {})
        adjusted = False
        if "start" in options:
            adjusted = self.restore(options["start"])
        else:
            self.begin(int(self.np_random.integers(2**31)))
        self._steps, self._frame = 0, self.observe()
        return self._frame.copy(), {"start_adjusted": adjusted}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        over = self.advance(self._checked(action))
        self._steps += 1
        if self._steps % self.frame_stride == 0:
            self._frame = self.observe()
        return self._frame.copy(), 0.0, over and self.ends_itself, False, {}

    def render(self) -> Any:
        return self.observe()

    def _checked(self, action: np.ndarray) -> np.ndarray:
        action = np.asarray(action, dtype=np.float32)
        if self.discrete:
            if action.size != 1 or action.item() not in range(
                int(self.bounds[0][0]), int(self.bounds[1][0]) + 1
            ):
                raise InputError(
                    f"An action in {self.name} must be one of {self.action_space}, got {action}."
                )
            return action.reshape(1)
        if action.shape != self.action_space.shape or not np.isfinite(action).all():
            raise InputError(
                f"An action in {self.name} must be finite with shape {self.action_space.shape}, got {action}."
            )
        return action.clip(self.action_space.low, self.action_space.high)


def bounds_of(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest action of a Box or a Discrete, as vectors."""
    if isinstance(space, gym.spaces.Discrete):
        return np.array([space.start], np.float32), np.array([space.start + space.n - 1], np.float32)
    return space.low, space.high


def random_action(space: Any, rng: np.random.Generator) -> np.ndarray:
    if isinstance(space, gym.spaces.Discrete):
        return np.asarray(space.start + rng.integers(space.n))
    return rng.uniform(space.low, space.high)


def simulator_of(env: gym.Env) -> Simulator:
    if not isinstance(env.unwrapped, Simulator):
        raise InputError(
            f"Expected a tempo task, got {env.unwrapped}. Make it one with tempo_envs.register_task."
        )
    return env.unwrapped
