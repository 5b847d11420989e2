"""The stage that turns frames into latents."""

from typing import Any, Protocol

from torch import Tensor

from tempo_agents.adaptation.adapter import Adapter, Experience
from tempo_agents.adaptation.encoder import TunedEncoder
from tempo_agents.world_models import WorldModel


class Encoder(Protocol):
    """The stage that reads frames. Its latents must be those that the world model predicts.

    It may define `goals(frames)`, to read goal frames in another way, and `learn(experience)`, which is given
    each `Experience` in `train()` mode and says whether the encoder has changed.
    """

    def __call__(self, frames: Tensor, /) -> Tensor:
        """`(N, H, W, 3)` uint8 frames to `(N, D)` latents."""


class AdaptingEncoder:
    """The stage of `adapt=True`: the world model's encoder, until a tuned copy proves better."""

    option = "adapt"

    def __init__(self, model: WorldModel, adapter: Adapter, tuned: TunedEncoder | None) -> None:
        self._model, self.adapter, self.tuned = model, adapter, tuned

    def __call__(self, frames: Tensor) -> Tensor:
        return (self.tuned or self._model).encode(frames)

    def goals(self, frames: Tensor) -> Tensor:
        return self(frames) if self.tuned and self.tuned.reads_goals else self._model.encode(frames)

    @property
    def trusted(self) -> bool:
        """Until the first check its latents may mean nothing, so no other stage learns from them."""
        return self.adapter.has_judged

    def learn(self, experience: Experience) -> bool:
        before = self.tuned
        if self.adapter.add(experience):
            self.tuned = self.adapter.tune(before)
        return self.tuned is not before

    def state(self) -> dict[str, Any]:
        episodes = [tuple(one) for one in self.adapter.episodes]
        return {
            "seen": self.adapter.seen,
            "episodes": episodes,
            "tuned": self.tuned and self.tuned.tensors(self._model),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.adapter.seen = state["seen"]
        self.adapter.episodes.extend(Experience(*one) for one in state["episodes"])
        self.tuned = state["tuned"] and TunedEncoder.from_tensors(self._model, state["tuned"])
