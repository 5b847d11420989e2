"""Goal-image tasks as Gymnasium environments. Importing this registers the `tempo/...` IDs."""

from tempo_envs.registry import env_ids, register_task
from tempo_envs.wrappers.camera import CameraShift, Lighting, Occlusion
from tempo_envs.wrappers.corruptions import Blur, ColourJitter
from tempo_envs.wrappers.delay import Delay
from tempo_envs.wrappers.factor_shift import FactorShift
from tempo_envs.wrappers.goal_dict import GoalDict
from tempo_envs.wrappers.goal_window import GoalWindow
from tempo_envs.wrappers.sensor import Jpeg, Noise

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
