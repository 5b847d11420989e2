"""Changes to the camera image that leave the physics alone: what all share, and the paper's two."""

from abc import ABC, abstractmethod
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from tempo_datasets.errors import InputError, require_between

CHANNELS = (1, 3)
SIDE = 224  # sizes in pixels are for a frame of this height, and in proportion for others
_JITTER_STREAM = 3


class Corruption(gym.Wrapper, gym.utils.RecordConstructorArgs, ABC):
    """Corrupts observations and renders. The goal frame stays clean unless `shift_goal` is set.

    An observation may be an RGB or grey uint8 image, a stack of such, or a dict that holds some.
    """

    max_severity: float

    def __init__(self, env: gym.Env, severity: float = 1.0, shift_goal: bool = False) -> None:
        require_between(0, self.max_severity, **{f"{type(self).__name__}'s severity": severity})
        gym.utils.RecordConstructorArgs.__init__(self, severity=severity, shift_goal=shift_goal)
        gym.Wrapper.__init__(self, env)
        self.severity, self._shift_goal = severity, shift_goal
        space = env.observation_space
        parts: dict[Any, gym.Space] = (
            dict(space.spaces) if isinstance(space, gym.spaces.Dict) else {None: space}
        )
        self._images = [key for key, part in parts.items() if _is_image(part)]
        if not self._images:
            raise InputError(f"{type(self).__name__} needs RGB or grey uint8 images, got {space}.")
        if not shift_goal and "desired_goal" in self._images:
            self._images.remove("desired_goal")
        self._latest: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._steps = self._frame_step = 0  # taken so far, and when the present frame was drawn

    @abstractmethod
    def corrupt(self, frame: np.ndarray) -> np.ndarray: ...

    def begin_episode(self, info: dict[str, Any]) -> None:
        """Draw whatever stays fixed for an episode."""

    def window_in(self, info: dict[str, Any]) -> int:
        """What an episode's draws are seeded by: its window's index, or else a number of the env's."""
        return info["window"] if "window" in info else int(self.np_random.integers(2**31))

    @property
    def _stride(self) -> int:
        return getattr(self.unwrapped, "frame_stride", 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        frame, info = self.env.reset(seed=seed, options=options)
        self.begin_episode(info)
        self._latest.clear()
        self._steps = self._frame_step = 0
        return self._observed(frame), self._with_goal(info)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, info = self._step_inside(action)
        self._steps += 1
        if terminated or truncated or self._steps % self._stride == 0:
            self._frame_step = self._steps
        return self._observed(frame), reward, terminated, truncated, self._with_goal(info)

    def _step_inside(self, action: np.ndarray) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return self.env.step(action)

    def render(self) -> Any:
        frame = self.env.render()
        return self._corrupted("render", frame) if isinstance(frame, np.ndarray) else frame

    def _observed(self, observation: Any) -> Any:
        if self._images == [None]:
            return self._corrupted("frame", observation)
        return observation | {key: self._corrupted(f"frame {key}", observation[key]) for key in self._images}

    def _with_goal(self, info: dict[str, Any]) -> dict[str, Any]:
        return (
            {**info, "goal": self._corrupted("goal", info["goal"])}
            if self._shift_goal and "goal" in info
            else info
        )

    def _corrupted(self, role: str, clean: np.ndarray) -> np.ndarray:
        # Goals, and frames between strides, repeat from step to step.
        if role not in self._latest or not np.array_equal(self._latest[role][0], clean):
            self._latest[role] = clean.copy(), self._each_corrupted(clean) if self.severity else clean.copy()
        return self._latest[role][1].copy()

    def _each_corrupted(self, images: np.ndarray) -> np.ndarray:
        channels = images.shape[-1] if images.shape[-1] in CHANNELS else 0
        sides = images.shape[-3:-1] if channels else images.shape[-2:]
        frames = np.broadcast_to(flat := images.reshape(-1, *sides, channels or 1), (*flat.shape[:3], 3))
        corrupted = np.stack([self.corrupt(np.ascontiguousarray(frame)) for frame in frames])
        return corrupted[..., : channels or 1].reshape(images.shape)


def _is_image(space: gym.Space) -> bool:
    if not (isinstance(space, gym.spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2):
        return False
    return len(space.shape) >= 3 if space.shape[-1] in CHANNELS else min(space.shape[-2:]) > 4


class Blur(Corruption):
    """A Gaussian blur: sigma 2 and kernel 13 at 224 px and severity 1, in proportion otherwise."""

    max_severity = 20.0

    def corrupt(self, frame: np.ndarray) -> np.ndarray:
        sigma = 2.0 * self.severity * frame.shape[0] / SIDE
        kernel = 2 * int(np.ceil(3 * sigma)) + 1
        return cv2.GaussianBlur(frame, (kernel, kernel), sigma)


class ColourJitter(Corruption):
    """Brightness, contrast and saturation within 20%, and hue within 0.05 of a turn, at severity 1.

    They are drawn once an episode, from the window's index, so every arm meets the same colours.
    """

    max_severity = 5.0

    def begin_episode(self, info: dict[str, Any]) -> None:
        rng = np.random.default_rng([_JITTER_STREAM, self.window_in(info)])
        draws = self.severity * rng.uniform(-1, 1, size=4)
        self.brightness, self.contrast, self.saturation = (1 + 0.2 * draws[:3]).tolist()
        self.hue = 0.05 * float(draws[3])

    def corrupt(self, frame: np.ndarray) -> np.ndarray:
        lit = frame.astype(np.float32) * (self.brightness / 255)
        mean = np.array(cv2.mean(lit)[:3], dtype=np.float32)
        hsv = cv2.cvtColor(((lit - mean) * self.contrast + mean).clip(0, 1), cv2.COLOR_RGB2HSV)
        hsv[..., 0] = (hsv[..., 0] + 360 * self.hue) % 360
        hsv[..., 1] = (hsv[..., 1] * self.saturation).clip(0, 1)
        return (cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB) * 255).round().astype(np.uint8)
