"""The encoder's copy. It lives in a copy of the whole model, of which only `encode` is ever called."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from tempo_agents.adaptation.corrections import Correction
from tempo_agents.world_models import WorldModel
from tempo_agents.world_models.checkpoints import under


@dataclass(frozen=True)
class TunedEncoder:
    """A copy of the world model whose encoder has been tuned under a shift, a correction, or both."""

    model: Any
    reads_goals: bool  # goal frames that look clean go to the original
    correction: Correction | None = None

    def encode(self, frames: Tensor) -> Tensor:
        """`(..., H, W, 3)` uint8 frames to `(..., D)` latents."""
        return self.model.encode(self.correction(frames) if self.correction else frames)

    def changes(self, original: WorldModel) -> list[str]:
        """The names of its corrections, and `tuning` if its weights are not the original's."""
        tuned = any(name.startswith("weights.") for name in self.tensors(original))
        return [*(self.correction.names if self.correction else ()), *["tuning"] * tuned]

    def correction_tensors(self) -> dict[str, Tensor]:
        """The correction as it is saved. Empty where there is none."""
        saved = self.correction.tensors() if self.correction else {}
        return {f"correction.{name}": one for name, one in saved.items()}

    def tensors(self, original: WorldModel) -> dict[str, Tensor]:
        """The weights that tuning changed, and the correction."""
        assert isinstance(original, nn.Module)
        before, after = original.state_dict(), self.model.state_dict()
        changed = {
            f"weights.{name}": one for name, one in after.items() if not one.cpu().equal(before[name].cpu())
        }
        return {**changed, **self.correction_tensors(), "reads_goals": torch.tensor(self.reads_goals)}

    @classmethod
    def from_tensors(cls, original: WorldModel, saved: Mapping[str, Tensor]) -> Self:
        """The copy whose `tensors` those were."""
        model: Any = copy.deepcopy(original)
        model.load_state_dict({**model.state_dict(), **under("weights", saved)})
        correction = under("correction", saved)
        return cls(
            model, bool(saved["reads_goals"]), Correction.from_tensors(correction) if correction else None
        )
