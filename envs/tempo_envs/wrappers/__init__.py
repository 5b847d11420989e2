"""The wrappers, from the inside out: factor shift, goal window, corruption, goal dict."""

from tempo_envs.wrappers.corruptions import Blur, ColourJitter
from tempo_envs.wrappers.factor_shift import FactorShift
from tempo_envs.wrappers.goal_dict import GoalDict
from tempo_envs.wrappers.goal_window import GoalWindow

__all__ = ["Blur", "ColourJitter", "FactorShift", "GoalDict", "GoalWindow"]
