"""The built-in stages by name, and the choice among them that an agent's settings make."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tempo_agents.adaptation import Adapter
from tempo_agents.adaptation.stage import AdaptingEncoder
from tempo_agents.planning import Search, Settings
from tempo_agents.planning.categorical import CategoricalCEM
from tempo_agents.planning.cem import CEM
from tempo_agents.planning.icem import ICEM
from tempo_agents.planning.problem import SolverSearch
from tempo_agents.pretrained.parts import Parts
from tempo_agents.prior.search import Effort, GuidedSearch
from tempo_agents.prior.training import Prior
from tempo_agents.subgoals.graph import LandmarkGraph
from tempo_agents.subgoals.learned import LearnedSubgoals
from tempo_agents.subgoals.protocol import TheGoal
from tempo_agents.subgoals.retrieval import TrailFollower
from tempo_agents.subgoals.routes import Router
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.errors import InputError, require_choice

logger = logging.getLogger(__name__)
Build = Callable[[Parts, Settings, FrozenModel], Any]


def _prior_of(parts: Parts, model: FrozenModel) -> Prior:
    if parts.prior is None:
        raise InputError(
            "This agent has no action prior. Fit one with `tempo fit`, or TempoAgent.fit(..., prior=True)."
        )
    parts.prior.network.to(model.device)
    return parts.prior


def _solver(parts: Parts, settings: Settings, model: FrozenModel) -> Search:
    if parts.actions.discrete and settings.solver is None:
        sizes = CEM(settings.samples, settings.iterations, settings.elites)
        if settings.preset == "fast":
            fast = ICEM.in_place_of(sizes, parts.actions)
            sizes = CEM(fast.populations[0], len(fast.populations), fast.elites)
        return CategoricalCEM(sizes, parts.actions.choices)
    return SolverSearch(settings.solver or settings.search(parts.actions), settings.execute, settings.clip)


def _guided(parts: Parts, settings: Settings, model: FrozenModel) -> Search:
    mean, std = (
        torch.tensor(one * model.model.action_block) for one in (parts.actions.mean, parts.actions.std)
    )
    effort = Effort(settings.rollouts, settings.refinements, settings.horizon)
    effort = effort.for_large_model() if model.is_large else effort
    return GuidedSearch(
        _prior_of(parts, model), (mean, std), model.model.context_length, effort, settings.seed
    )


def _route(parts: Parts, settings: Settings, model: FrozenModel) -> Any:
    plan_steps, scale = settings.horizon * model.model.action_block, parts.metric.displacement.item()
    if isinstance(parts.guide, LandmarkGraph):
        decisions = settings.execute if settings.prior else 1  # the guided search decides at every block
        return Router(parts.guide, model, parts.actions, plan_steps, scale, decisions)
    if parts.guide is None:
        logger.warning("This agent has too few or too wide latents to steer by, so it plans as plain TEMPO.")
        return TheGoal()
    return TrailFollower(parts.guide, plan_steps, scale)


SEARCHES: dict[str, Build] = {"cem": _solver, "guided": _guided}
SUBGOALS: dict[str, Build] = {
    "goal": lambda *_: TheGoal(),
    "route": _route,
    "learned": lambda parts, _, model: LearnedSubgoals(_prior_of(parts, model).network),
}


class Stages(NamedTuple):
    """An agent's encoder, subgoals and search. The fourth stage, the metric, is inside the cost."""

    model: FrozenModel
    encoder: Any
    subgoals: Any
    search: Any

    @classmethod
    def of(cls, parts: Parts, settings: Settings, model: FrozenModel) -> "Stages":
        def built(kind: str, choice: Any, usual: str, registry: dict[str, Build]) -> Any:
            if not isinstance(choice := usual if choice is None else choice, str):
                return choice
            require_choice(kind, choice, registry)
            return registry[choice](parts, settings, model)

        encoder = settings.encoder
        if settings.adapt:
            adapter = Adapter(model, torch.cat([track.latents for track in parts.expert]), settings.seed)
            tuned = parts.encoder and replace(
                parts.encoder, model=FrozenModel(parts.encoder.model, model.device).model
            )
            encoder = AdaptingEncoder(model.model, adapter, tuned)
        for part in settings.own.values():
            if isinstance(part, nn.Module):
                part.to(model.device)
        return cls(
            model,
            encoder,
            built("subgoals", settings.subgoals, "route" if settings.route else "goal", SUBGOALS),
            built("search", settings.searcher, "guided" if settings.prior else "cem", SEARCHES),
        )

    def learners(self) -> dict[str, Any]:
        """The stages that learn online, each under the name of its option."""
        stages = {"subgoals": self.subgoals, "encoder": self.encoder, "search": self.search}
        return {getattr(one, "option", name): one for name, one in stages.items() if hasattr(one, "learn")}

    def encode(self, frames: list[np.ndarray], goals: bool = False) -> list[Tensor]:
        """A latent for each frame, which does not depend on the others."""
        encoder = getattr(self.encoder, "goals", self.encoder) if goals else self.encoder
        chunks = self.model.chunks(frames)
        return [one for chunk, real in chunks for one in self.model.encode(np.stack(chunk), encoder)[:real]]

    def subgoals_for(self, generator: torch.Generator) -> Any:
        """What chooses one episode's subgoals."""
        return self.subgoals.start(generator) if hasattr(self.subgoals, "start") else self.subgoals
