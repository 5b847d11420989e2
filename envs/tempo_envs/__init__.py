"""Goal-image tasks as Gymnasium environments. Importing this registers the `tempo/...` IDs."""

from tempo_envs.registry import env_ids, register_task
from tempo_envs.wrappers import Blur, ColourJitter, FactorShift, GoalDict, GoalWindow

__all__ = ["Blur", "ColourJitter", "FactorShift", "GoalDict", "GoalWindow", "env_ids", "register_task"]
