"""Plan to a goal image with a frozen latent world model and a learned temporal distance.

Importing this registers the `tempo/...` IDs. Torch is imported only when one of the names below is used.
"""

import importlib
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import tempo_envs  # noqa: F401
from tempo_datasets import InputError

if TYPE_CHECKING:
    from tempo_agents.agent import TempoAgent
    from tempo_agents.control import Controller
    from tempo_agents.experiments.evaluation import evaluate
    from tempo_agents.goals import AnyOf, InOrder

__all__ = ["AnyOf", "Controller", "InOrder", "InputError", "TempoAgent", "evaluate"]
__version__ = version("tempo-agents")
_LAZY = {
    "AnyOf": "tempo_agents.goals",
    "InOrder": "tempo_agents.goals",
    "Controller": "tempo_agents.control",
    "TempoAgent": "tempo_agents.agent",
    "evaluate": "tempo_agents.experiments.evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
