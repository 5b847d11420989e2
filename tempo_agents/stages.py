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
from tempo_agents.parts import Parts
from tempo_agents.planning import Search, Settings, TempoCost
from tempo_agents.planning.categorical import CategoricalCEM
from tempo_agents.planning.cem import CEM
from tempo_agents.planning.icem import ICEM
from tempo_agents.planning.problem import SolverSearch
from tempo_agents.planning.settings import OwnSolver
from tempo_agents.prior.flow import FlowPrior, FlowSearch
from tempo_agents.prior.search import Effort, GuidedSearch
from tempo_agents.prior.training import Prior
from tempo_agents.subgoals.graph import LandmarkGraph
from tempo_agents.subgoals.learned import LearnedSubgoals
from tempo_agents.subgoals.proposed import ProposedSubgoals
from tempo_agents.subgoals.protocol import TheGoal
from tempo_agents.subgoals.retrieval import TrailFollower
from tempo_agents.subgoals.routes import Router
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.errors import InputError, require_choice

logger = logging.getLogger(__name__)
Build = Callable[[Parts, Settings, FrozenModel], Any]


def _prior_of(parts: Parts, model: FrozenModel) -> Prior | FlowPrior:
    if parts.prior is None:
        raise InputError(
            "This agent has no action prior. Fit one with `tempo fit`, or TempoAgent.fit(..., prior=True)."
        )
    parts.prior.network.to(model.device)
    return parts.prior


def _cem(parts: Parts, settings: Settings, _: FrozenModel) -> Search:
    sizes = CEM(settings.samples, settings.iterations, settings.elites)
    if parts.actions.discrete:
        return CategoricalCEM(sizes, parts.actions.choices)
    return SolverSearch(sizes, settings.execute, settings.clip)


def _icem(parts: Parts, settings: Settings, _: FrozenModel) -> Search:
    fast = ICEM.in_place_of(CEM(settings.samples, settings.iterations, settings.elites), parts.actions)
    if parts.actions.discrete:
        sizes = CEM(fast.populations[0], len(fast.populations), fast.elites)
        return CategoricalCEM(sizes, parts.actions.choices)
    return SolverSearch(fast, settings.execute, settings.clip)


def _guided(parts: Parts, settings: Settings, model: FrozenModel) -> Search:
    if isinstance(prior := _prior_of(parts, model), FlowPrior):
        return FlowSearch(prior, settings.rollouts, settings.execute, settings.temperature)
    mean, std = (
        torch.tensor(one * model.model.action_block) for one in (parts.actions.mean, parts.actions.std)
    )
    effort = Effort(settings.rollouts, settings.refinements, settings.horizon)
    effort = effort.for_large_model() if model.is_large else effort
    return GuidedSearch(prior, (mean, std), model.model.context_length, effort, settings.seed)


def _proposed(parts: Parts, settings: Settings, model: FrozenModel) -> Any:
    if parts.proposer is None:
        raise InputError(
            'This agent proposes no subgoals. Fit one with subgoals="proposed", or `tempo make`.'
        )
    cost = TempoCost(parts.metric, settings.weight)
    return ProposedSubgoals(parts.proposer.to(model.device), cost, settings.proposals, settings.execute == 1)


def _adapting(parts: Parts, settings: Settings, model: FrozenModel) -> Any:
    adapter = Adapter(model, torch.cat([track.latents for track in parts.expert]), settings.seed)
    tuned = parts.encoder and replace(
        parts.encoder, model=FrozenModel(parts.encoder.model, model.device).model
    )
    return AdaptingEncoder(model.model, adapter, tuned)


def _route(parts: Parts, settings: Settings, model: FrozenModel) -> Any:
    plan_steps, scale = settings.horizon * model.model.action_block, parts.metric.displacement.item()
    if isinstance(parts.guide, LandmarkGraph):
        decisions = settings.execute if settings.prior else 1  # the guided search decides at every block
        return Router(parts.guide, model, parts.actions, plan_steps, scale, decisions)
    if parts.guide is None:
        logger.warning("This agent has too few or too wide latents to steer by, so it plans as plain TEMPO.")
        return TheGoal()
    return TrailFollower(parts.guide, plan_steps, scale)


BUILT_IN: dict[str, dict[str, Build]] = {
    "encoder": {"model": lambda *_: None, "adapt": _adapting},
    "subgoals": {
        "goal": lambda *_: TheGoal(),
        "route": _route,
        "proposed": _proposed,
        "learned": lambda parts, _, model: LearnedSubgoals(_prior_of(parts, model)),
    },
    "search": {"cem": _cem, "icem": _icem, "guided": _guided},
}


class Stages(NamedTuple):
    """An agent's encoder, subgoals and search. The fourth stage, the metric, is inside the cost."""

    model: FrozenModel
    encoder: Any
    subgoals: Any
    search: Any

    @classmethod
    def of(cls, parts: Parts, settings: Settings, model: FrozenModel) -> "Stages":
        def built(stage: str) -> Any:
            if isinstance(choice := getattr(settings, stage), OwnSolver):
                return SolverSearch(choice.solver, settings.execute, settings.clip)
            if not isinstance(choice, str):
                return choice
            require_choice(stage, choice, BUILT_IN[stage])
            return BUILT_IN[stage][choice](parts, settings, model)

        for part in settings.own.values():
            if isinstance(part, nn.Module):
                part.to(model.device)
        return cls(model, *map(built, BUILT_IN))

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
