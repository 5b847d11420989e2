"""What an agent learns from its own episodes: F_phi, and as options the graph and the encoder's copy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tempo_agents.adaptation import Adapter, Experience, TunedEncoder
from tempo_agents.metric import MetricLearner, Track
from tempo_agents.planning.episode import EpisodeMemory, Moment
from tempo_agents.planning.planner import Planner
from tempo_agents.planning.routes import Router
from tempo_agents.world_models import CompactWorldModel, FullWorldModel, WorldModel
from tempo_agents.world_models.protocol import shrunk


@dataclass
class OnlineLearning:
    model: WorldModel
    planner: Planner
    learner: MetricLearner
    router: Router | None
    adapter: Adapter | None
    teaches_metric: bool = True

    @property
    def counts(self) -> list[str]:
        """The entries of an agent's provenance that an episode adds to."""
        learners = {"online": self.teaches_metric, "route": self.router, "adapt": self.adapter}
        return [f"{name}_episodes" for name, learns in learners.items() if learns]

    def record(self, episode: EpisodeMemory, frame: np.ndarray) -> None:
        """Note the frame that the episode has just observed."""
        kept = self._kept(frame) if self.adapter else None
        episode.recorded.append(Moment(episode.context[-1].cpu(), episode.last_block.cpu(), kept))

    def store(self, episode: EpisodeMemory) -> None:
        """Learn from what the episode has recorded, which no later frame is joined to."""
        moments = list(episode.recorded)
        episode.recorded.clear()
        if not moments:
            return
        latents, blocks = (
            torch.stack([one.latent for one in moments]),
            torch.stack([one.block for one in moments]),
        )
        if self.adapter:
            frames = np.stack([one.frame for one in moments if one.frame is not None])
            pixels = torch.from_numpy(frames), torch.from_numpy(self._kept(episode.goal))
            if self.adapter.add(Experience(pixels[0], blocks[1:], pixels[1])):
                self.planner.tuned = self.adapter.tune(self.planner.tuned)
            if not self.adapter.has_judged:  # these latents may mean nothing
                return
            latents = torch.stack(self.planner.encode(list(frames))).cpu()
        if len(latents) < 2:
            return
        self.learner.buffer.add(Track(latents, self.model.action_block))
        if self.router:
            self.router.learn(latents, blocks[1:])

    def teach_metric(self, steps: int) -> None:
        self.learner.learn(steps if self.teaches_metric else 0)

    def state(self) -> dict[str, Any]:
        """All that a killed run needs to go on, as tensors and plain values."""
        learner, tuned = self.learner, self.planner.tuned
        return {
            "steps": learner.steps,
            "metric": learner.metric.state_dict(),
            "optimiser": learner.optimiser.state_dict(),
            "own": [tuple(track) for track in learner.buffer.own],
            "graph": self.router and self.router.graph.tensors(),
            "adapter": self.adapter and (self.adapter.seen, [tuple(one) for one in self.adapter.episodes]),
            "encoder": tuned and tuned.tensors(self.model),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.learner.steps = state["steps"]
        self.learner.metric.load_state_dict(state["metric"])
        self.learner.optimiser.load_state_dict(state["optimiser"])
        for latents, stride in state["own"]:
            self.learner.buffer.add(Track(latents, stride))
        if self.router:
            self.router.graph.load_edges(state["graph"])
        if self.adapter:
            self.adapter.seen, episodes = state["adapter"]
            self.adapter.episodes.extend(Experience(*one) for one in episodes)
            self.planner.tuned = state["encoder"] and TunedEncoder.from_tensors(self.model, state["encoder"])

    def _kept(self, frame: np.ndarray) -> np.ndarray:
        """No larger than the model reads."""
        if isinstance(self.model, CompactWorldModel | FullWorldModel):
            return shrunk(torch.tensor(frame), self.model.config.image_size).numpy()
        return frame.copy()
