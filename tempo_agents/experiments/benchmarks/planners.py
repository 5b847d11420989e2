"""One planning problem, set for our planner and for stable-worldmodel's on the same weights."""

import contextlib
import io
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from tempo_agents.agent import TempoAgent
from tempo_agents.metric import TemporalMetric
from tempo_agents.parts import Parts
from tempo_agents.planning import TempoCost
from tempo_agents.planning.episode import EpisodeMemory
from tempo_agents.planning.planner import Planner
from tempo_agents.planning.settings import Settings
from tempo_agents.prior import ActionPrior
from tempo_agents.prior.hindsight import Hindsight
from tempo_agents.prior.training import Prior
from tempo_agents.stages import Stages
from tempo_agents.world_models import FullWorldModel
from tempo_agents.world_models.full.vit import imagenet_pixels
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.actions import ActionStats
from tempo_datasets.errors import InputError


def randomised(model: FullWorldModel) -> FullWorldModel:
    """Fresh AdaLN weights are 0, under which the predictor would ignore actions."""
    for name, weights in model.named_parameters():
        if "adaLN" in name:
            nn.init.normal_(weights, std=0.05)
    return model.eval()


class AsTransformers(nn.Module):
    """Our ViT with the call that stable-worldmodel's LeWM makes."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, pixels: Tensor, **_: Any) -> SimpleNamespace:
        return SimpleNamespace(last_hidden_state=self.encoder(pixels)[:, None])


class Problem:
    """An agent in mid-episode. Both planners encode its context frames and the goal for each plan."""

    def __init__(self, model: FullWorldModel, device: torch.device) -> None:
        from stable_worldmodel.wm.lewm import LeWM

        if not hasattr(LeWM, "get_cost"):
            raise InputError("The benchmark needs stable-worldmodel's PyPI wheel, not its main branch.")
        self.model, self.frozen, self.device = model, FrozenModel(model.to(device), device), device
        parts = model.predictor, model.action_encoder, model.projector, model.pred_proj
        self.theirs = LeWM(AsTransformers(model.encoder), *parts).eval()
        self.metric = TemporalMetric(model.config.latent_dim).to(device)
        zeros, ones = [0.0] * model.action_dim, [1.0] * model.action_dim
        self.actions = ActionStats(zeros, ones, [-1.0] * model.action_dim, ones)
        size, self.width = model.config.image_size, len(model.action_mean)
        kept = Hindsight.of([(torch.zeros(2, model.config.latent_dim), torch.zeros(1, self.width))])
        self.prior = Prior(ActionPrior(model.config.latent_dim, self.width), kept)
        self.frames = np.random.default_rng(0).integers(
            256, size=(model.context_length + 1, size, size, 3), dtype=np.uint8
        )

    def our_plans(self, envs: int, settings: Settings) -> None:
        *seen, goal = self.frames
        parts = Parts(self.model, self.metric, self.actions, [], {}, prior=self.prior)
        stages = Stages.of(parts, settings, self.frozen)
        latents, episodes = iter(stages.encode([*seen, goal] * envs)), []
        for env in range(envs):
            episodes.append(episode := EpisodeMemory(seen[0], ((goal,),), env))
            episode.context, episode.step = [next(latents) for _ in seen], len(seen) * self.model.action_block
            episode.blocks = [episode.context[0].new_zeros(self.width)] * len(seen)
            episode.set_goal(next(latents)[None], None, self.model.action_block)
        cost = TempoCost(self.metric, settings.weight)
        Planner(self.frozen, self.actions, settings).plan(stages.search, cost, episodes)

    def our_steps(self, settings: Settings) -> None:
        """One env's first `horizon` blocks through `act`, with every frame that it encodes for them."""
        parts = Parts(self.model, self.metric, self.actions, [], {}, prior=self.prior)
        agent = TempoAgent(parts, settings, self.device)
        for _ in range(settings.horizon * self.model.action_block):
            agent.act(self.frames[0], self.frames[-1])

    def their_plans(self, envs: int, settings: Settings) -> None:
        """Their solver fails at a batch size over 1, and counts past actions as part of the horizon."""
        from stable_worldmodel import PlanConfig
        from stable_worldmodel.solver import CEMSolver

        solver = CEMSolver(
            self.theirs, 1, settings.samples, 1, settings.iterations, settings.elites, self.device
        )
        horizon = settings.horizon + self.model.context_length - 1
        space = Box(-1, 1, (envs, self.model.config.action_dim))
        plan = PlanConfig(horizon, horizon, action_block=self.model.action_block)
        solver.configure(action_space=space, n_envs=envs, config=plan)
        with contextlib.redirect_stdout(io.StringIO()):
            solver.solve({name: value.expand(envs, *value.shape) for name, value in self._info().items()})

    @torch.no_grad()
    def our_costs(self, blocks: Tensor) -> Tensor:
        """The flat cost of `(1, S, H, A)` standardised candidates."""
        latents = self.frozen.encode(self.frames)[None]
        past = self.model.action_mean.expand(1, self.model.context_length - 1, -1)
        candidates = blocks * self.model.action_std + self.model.action_mean
        path = self.frozen.rollout(latents[:, :-1], past, candidates)
        return TempoCost(self.metric, weight=0)(path, candidates, latents[:, -1])

    @torch.no_grad()
    def their_costs(self, blocks: Tensor) -> Tensor:
        samples = blocks.shape[1]
        info = {
            name: one.to(self.device).expand(1, samples, *one.shape) for name, one in self._info().items()
        }
        past = blocks.new_zeros(1, samples, self.model.context_length - 1, self.width)
        return self.theirs.get_cost(info, torch.cat([past, blocks], dim=2))

    def _info(self) -> dict[str, Tensor]:
        pixels = imagenet_pixels(torch.from_numpy(self.frames))
        return {"pixels": pixels[:-1], "goal": pixels[-1:], "action": torch.zeros(1, self.width)}
