"""Handing an agent's own episodes to the stages that learn from them."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tempo_agents.adaptation import Experience
from tempo_agents.metric import MetricLearner, Track
from tempo_agents.metric.buffer import OWN_CAPACITY
from tempo_agents.planning.episode import EpisodeMemory
from tempo_agents.stages import Stages
from tempo_agents.world_models.protocol import shrunk


class Moment(NamedTuple):
    latent: Tensor
    block: Tensor  # the one that led here
    frame: np.ndarray | None


class OnlineLearning:
    """Records episodes in `train()` mode, and passes each to the encoder, the metric and the other stages."""

    def __init__(self, stages: Stages, learner: MetricLearner) -> None:
        self._stages, self.learner = stages, learner
        self.training, self.teaches_metric, self.teaches_prior = False, True, False
        self._reads_frames = hasattr(stages.encoder, "learn")
        self._recorded: dict[EpisodeMemory, deque[Moment]] = {}

    @property
    def counts(self) -> list[str]:
        """The entries of an agent's provenance that an episode adds to."""
        return [f"{name}_episodes" for name in ["online"] * self.teaches_metric + list(self._taught())]

    def train(self, mode: bool, metric: bool, prior: bool) -> None:
        self.training, self.teaches_metric, self.teaches_prior = mode, metric, prior
        for stage in self._taught().values():
            if hasattr(stage, "train"):
                stage.train(mode)

    def record(self, episode: EpisodeMemory, frame: np.ndarray) -> None:
        """Note the frame that the episode has just observed."""
        kept = self._kept(frame) if self._reads_frames else None
        moments = self._recorded.setdefault(episode, deque(maxlen=OWN_CAPACITY))
        moments.append(Moment(episode.context[-1].cpu(), episode.blocks[-1].cpu(), kept))

    def store(self, episode: EpisodeMemory) -> bool:
        """Learn from what the episode has recorded, and say whether the encoder has changed."""
        if not (moments := list(self._recorded.pop(episode, ()))):
            return False
        stages, changed = self._stages, False
        latents, blocks = (
            torch.stack([one.latent for one in moments]),
            torch.stack([one.block for one in moments])[1:],
        )
        with torch.inference_mode(False), torch.enable_grad():  # the caller's loop may have turned them off
            if self._reads_frames:
                frames = np.stack([one.frame for one in moments if one.frame is not None])
                goal = torch.from_numpy(self._kept(episode.examples[0]))
                changed = stages.encoder.learn(Experience(torch.from_numpy(frames), blocks, goal))
                if not getattr(stages.encoder, "trusted", True):
                    return changed
                latents = torch.stack(stages.encode(list(frames))).cpu()
            if len(latents) > 1:
                self.learner.buffer.add(Track(latents, stages.model.model.action_block))
                for stage in self._taught().values():
                    if stage is not stages.encoder:
                        stage.learn(latents.clone(), blocks.clone())
        return changed

    def teach_metric(self, steps: int) -> None:
        self.learner.learn(steps if self.teaches_metric else 0)

    @torch.inference_mode(False)
    def take_over(self, before: "OnlineLearning") -> None:
        """Keep what the same agent had gathered, before one of its parts was replaced."""
        self.learner.buffer, self.learner.steps = before.learner.buffer, before.learner.steps
        if self.learner.metric is before.learner.metric:
            self.learner.optimiser = before.learner.optimiser
        earlier = before._stages.learners()
        for name, stage in self._stages.learners().items():
            old = earlier.get(name, stage)
            if old is not stage and type(old) is type(stage) and hasattr(stage, "restore"):
                stage.restore(old.state())
        self.train(before.training, before.teaches_metric, before.teaches_prior)

    def state(self) -> dict[str, Any]:
        """All that a killed run needs to go on, as tensors and plain values."""
        learner = self.learner
        return {
            "steps": learner.steps,
            "metric": learner.metric.state_dict(),
            "optimiser": learner.optimiser.state_dict(),
            "own": [tuple(track) for track in learner.buffer.own],
            "stages": {name: stage.state() for name, stage in self._stages.learners().items()},
        }

    @torch.inference_mode(False)
    def restore(self, state: dict[str, Any]) -> None:
        self.learner.steps = state["steps"]
        self.learner.metric.load_state_dict(state["metric"])
        self.learner.optimiser.load_state_dict(state["optimiser"])
        for latents, stride in state["own"]:
            self.learner.buffer.add(Track(latents, stride))
        for name, stage in self._stages.learners().items():
            stage.restore(state["stages"][name])

    def _taught(self) -> dict[str, Any]:
        learners = self._stages.learners()
        return {name: one for name, one in learners.items() if self.teaches_prior or name != "prior"}

    def _kept(self, frame: np.ndarray) -> np.ndarray:
        """No larger than the model reads."""
        size = self._stages.model.image_size
        return shrunk(torch.tensor(frame), size).numpy() if size else frame.copy()
