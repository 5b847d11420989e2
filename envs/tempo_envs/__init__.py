"""Goal-image tasks as Gymnasium environments. Importing this registers the `tempo/...` IDs."""

from tempo_envs.registry import env_ids, register_task
from tempo_envs.wrappers import (
    Blur,
    CameraShift,
    ColourJitter,
    Delay,
    FactorShift,
    GoalDict,
    GoalWindow,
    Jpeg,
    Lighting,
    Noise,
    Occlusion,
)

__all__ = [
    "Blur",
    "CameraShift",
    "ColourJitter",
    "Delay",
    "FactorShift",
    "GoalDict",
    "GoalWindow",
    "Jpeg",
    "Lighting",
    "Noise",
    "Occlusion",
    "env_ids",
    "register_task",
]
