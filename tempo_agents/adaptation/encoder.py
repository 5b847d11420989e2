"""The encoder's copy. It lives in a copy of the whole model, of which only `encode` is ever called."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from tempo_agents.world_models import WorldModel


@dataclass(frozen=True)
class TunedEncoder:
    """A copy of the world model whose encoder has been tuned under a shift."""

    model: Any
    reads_goals: bool  # goal frames that look clean go to the original

    def tensors(self, original: WorldModel) -> dict[str, Tensor]:
        """The weights that tuning changed."""
        assert isinstance(original, nn.Module)
        before, after = original.state_dict(), self.model.state_dict()
        changed = {
            f"weights.{name}": one for name, one in after.items() if not one.cpu().equal(before[name].cpu())
        }
        return {**changed, "reads_goals": torch.tensor(self.reads_goals)}

    @classmethod
    def from_tensors(cls, original: WorldModel, saved: Mapping[str, Tensor]) -> Self:
        """The copy whose `tensors` those were."""
        model: Any = copy.deepcopy(original)
        changed = {name.removeprefix("weights."): one for name, one in saved.items() if name != "reads_goals"}
        model.load_state_dict({**model.state_dict(), **changed})
        return cls(model, bool(saved["reads_goals"]))
