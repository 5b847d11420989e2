"""TempoAgent: the paper's equations 6 to 8."""

import copy
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Box

from tempo_agents.adaptation import Adapter
from tempo_agents.devices import pick_device
from tempo_agents.inputs import as_batch, as_mask
from tempo_agents.learning import OnlineLearning
from tempo_agents.metric import LatentBuffer, MetricLearner
from tempo_agents.metric.learner import OFFLINE_STEPS, STEPS_PER_DECISION, STEPS_PER_EPISODE
from tempo_agents.planning import TempoCost
from tempo_agents.planning.episode import EpisodeMemory
from tempo_agents.planning.graph import LandmarkGraph
from tempo_agents.planning.guides import build_guide
from tempo_agents.planning.planner import Planner
from tempo_agents.planning.routes import Router
from tempo_agents.planning.settings import Settings
from tempo_agents.planning.trails import TrailFollower
from tempo_agents.pretrained.episodes import Episodes
from tempo_agents.pretrained.fitting import fit_offline
from tempo_agents.pretrained.loading import load_parts, opened_for
from tempo_agents.pretrained.parts import Parts
from tempo_agents.pretrained.storage import write_agent
from tempo_agents.world_models import WorldModel
from tempo_agents.world_models.checkpoints import MODEL_FOLDER, BuiltIn, size_of
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.errors import InputError
from tempo_datasets.files import PathLike, atomic
from tempo_datasets.frames import as_frames

logger = logging.getLogger(__name__)


class TempoAgent:
    """Plans to a goal image. Get one from `from_pretrained` or `fit`."""

    def __init__(
        self, parts: Parts, settings: Settings, device: torch.device, name: str | None = None
    ) -> None:
        if settings.route and parts.guide is None:
            block, scale = parts.world_model.action_block, parts.metric.displacement.item()
            parts = replace(parts, guide=build_guide(parts.expert, block, scale))
        self._parts, self.settings, self.device, self.name = parts, settings, device, name
        self.world_model, self.metric = parts.world_model, parts.metric.to(device)
        self.learner = MetricLearner(self.metric, LatentBuffer(parts.expert), settings.seed)
        self.training = False
        self.cost = settings.cost or TempoCost(
            self.metric, settings.weight, settings.running_weight, settings.action_weight
        )
        frozen, adapter = FrozenModel(self.world_model, device), None
        self._planner = Planner(frozen, parts.actions, self.cost, settings)
        self.router = self._make_router(frozen) if settings.route else None
        if settings.adapt:
            adapter = Adapter(frozen, torch.cat([track.latents for track in parts.expert]), settings.seed)
            self._planner.tuned = parts.encoder
        learns_edges = self.router if isinstance(self.router, Router) else None
        self.learning = OnlineLearning(self.world_model, self._planner, self.learner, learns_edges, adapter)
        self._idle = np.clip(0, parts.actions.low, parts.actions.high).astype(np.float32)
        self._episodes: list[EpisodeMemory | None] = []

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: PathLike,
        *,
        size: str = "compact",
        task: str | None = None,
        dataset: Episodes | None = None,
        device: str | torch.device = "auto",
        world_model: WorldModel | None = None,
        **settings: Any,
    ) -> Self:
        """Load `lewm/<task>`, `pldm/<task>`, a folder, or stable-worldmodel's checkpoint of LeWM or PLDM.

        A full-size model without F_phi is given one, which is cached. The agent is frozen until `train()`.

        Args:
            size: For a name: the shipped `compact` weights, or the published `full` ones.
            task: The task that the weights must have been trained on.
            dataset: Episodes to fit F_phi on, for a world model that has none.
            world_model: Your own model, for an agent that was saved with it.
            settings: Any field of `Settings`, such as `weight=0` for the flat planner.
        """
        device = pick_device(device)
        parts, chosen = load_parts(name_or_folder, size, task, dataset, world_model, device, settings)
        agent = cls(parts, chosen, device, str(name_or_folder))
        if agent.size == "compact":
            logger.warning('%s is a compact model, not the paper\'s: that is size="full".', name_or_folder)
        if conditions := agent.provenance.get("at_the_floor"):
            logger.warning("%s does not beat the random floor on %s.", name_or_folder, "; ".join(conditions))
        return agent

    @classmethod
    def fit(
        cls,
        world_model: WorldModel,
        episodes: Episodes,
        *,
        action_space: Box | None = None,
        task: str | None = None,
        kappa: int = 25,
        max_gap: int = 75,
        steps: int = OFFLINE_STEPS,
        frames: int | None = None,
        device: str | torch.device = "auto",
        **settings: Any,
    ) -> Self:
        """Fit F_phi offline to any world model. A torch module is moved to `device` and put in eval mode.

        Args:
            episodes: A data set in any format, whose train split is used, or a list of `Episode`.
            action_space: Gives the action bounds: by default the task's, or else the recorded range.
            task: What the episodes are of, where their columns do not tell.
            kappa: The steps that have unit length.
            max_gap: The most steps that the distance is calibrated to.
            frames: About the most frames to encode. By default all, and 10,000 for a full-size model.
        """
        chosen, model = Settings().changed(**settings), FrozenModel(world_model, pick_device(device))
        parts = fit_offline(
            model,
            opened_for(world_model, episodes, task),
            action_space=action_space,
            kappa=kappa,
            max_gap=max_gap,
            steps=steps,
            frames=frames,
            seed=chosen.seed,
        )
        return cls(parts, chosen, model.device)

    def save_pretrained(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write `config.json` and `model.safetensors`. A custom model, cost or solver stays out."""
        with atomic(Path(folder), overwrite=overwrite, folder=MODEL_FOLDER) as draft:
            write_agent(draft, self.parts, self.settings)

    def with_settings(self, **settings: Any) -> Self:
        """A frozen agent with the same world model, and copies of F_phi and the graph."""
        copies = {
            name: copy.deepcopy(getattr(self.parts, name)) for name in ("metric", "provenance", "guide")
        }
        return type(self)(
            replace(self.parts, **copies), self.settings.changed(**settings), self.device, self.name
        )

    @property
    def parts(self) -> Parts:
        return replace(self._parts, encoder=self._planner.tuned) if self.settings.adapt else self._parts

    @property
    def provenance(self) -> dict[str, Any]:
        return self.parts.provenance

    @property
    def size(self) -> str:
        return size_of(self.world_model)

    @property
    def env_kwargs(self) -> dict[str, Any]:
        """The cheapest `gym.make` keywords that this agent works with."""
        keywords: dict[str, Any] = {"frame_stride": self.world_model.action_block}
        if isinstance(self.world_model, BuiltIn):
            keywords["image_size"] = self.world_model.config.image_size
        trained_on = self.provenance.get("train", {}).get("data", {}).get("render_quality", "default")
        if trained_on != "default":
            keywords["render_quality"] = trained_on
        return keywords

    @property
    def routes(self) -> list[list[int]]:
        """Each env's present route, as indices of its guide's landmarks or latents. Empty if it has none."""
        return [episode.leg.way if episode and episode.leg else [] for episode in self._episodes]

    def act(self, obs: Any, goal: Any, *, first: Any = None, done: Any = None) -> np.ndarray:
        """The next action for one frame, or for each of a batch. Call it once for every env step.

        Args:
            first: Which envs start an episode now. Without it, those whose goal has changed do.
            done: Which envs show an episode's last frame. They are recorded but not planned for.
        """
        frames, goals, single = as_batch(obs, goal)
        done = as_mask(done, "done", len(frames))
        episodes = self._present_episodes(frames, goals, first, done)
        block = self.world_model.action_block

        due = [env for env, episode in enumerate(episodes) if not episode.over and episode.step % block == 0]
        moved = [env for env in due if episodes[env].step]
        self._planner.observe([episodes[env] for env in moved], [frames[env] for env in moved])
        for env in due if self.training else ():
            self.learning.record(episodes[env], frames[env])
        for env in np.flatnonzero(done).tolist():
            self._end(episodes[env])

        for episode in episodes:
            if self.router and not episode.over and not episode.queue:
                self.router.steer(episode, self.training)
        deciding = [episode for episode in episodes if not episode.over and not episode.queue]
        for episode, plan in zip(deciding, self._planner.plan(deciding), strict=True):  # equations 6 and 7
            episode.queue.extend(plan[: self.settings.execute * block])
        if deciding and self.training:
            self.learning.teach_metric(STEPS_PER_DECISION)  # equation 8

        actions = np.stack([self._idle if episode.over else episode.next_action() for episode in episodes])
        return actions[0] if single else actions

    def plan(self, obs: Any, goal: Any) -> np.ndarray:
        """The whole first plan of an episode, `(..., horizon * action_block, A)`. It leaves `act` alone."""
        frames, goals, single = as_batch(obs, goal)
        episodes = self._begin(list(frames), list(goals))
        if self.router:
            for episode in episodes:
                self.router.aim(episode)
        plans = np.stack(self._planner.plan(episodes))
        return plans[0] if single else plans

    def begin(self, obs: Any, goal: Any, actions: np.ndarray) -> None:
        """Start a batch of episodes in which `act` gives `actions`, `(B, steps, A)`, before it plans."""
        frames, goals, _ = as_batch(obs, goal)
        if (
            actions.ndim != 3
            or len(actions) != len(frames)
            or actions.shape[1] % self.world_model.action_block
        ):
            raise InputError(f"Give whole action blocks for each of {len(frames)} envs, got {actions.shape}.")
        self.reset()
        begun = self._begin(list(frames), list(goals))
        for episode, opening in zip(begun, actions.astype(np.float32), strict=True):
            episode.queue.extend(opening)
        self._episodes = list(begun)

    def encode(self, frames: Any, *, goals: bool = False) -> torch.Tensor:
        """`(N, D)` latents as the planner sees them, for any frames `(..., H, W, 3)`."""
        frames = as_frames(frames, "frames")
        return torch.stack(self._planner.encode(list(frames.reshape(-1, *frames.shape[-3:])), goals))

    @torch.no_grad()
    def steps_to_goal(self, frames: Any, goal: Any) -> np.ndarray:
        """The learned distance in env steps, to one goal or to a goal for each frame."""
        frames, goal = as_frames(frames, "frames"), as_frames(goal, "goal")
        if goal.shape[:-3] not in ((), frames.shape[:-3]):
            raise InputError(f"frames {frames.shape} and goal {goal.shape} are mismatched batches.")
        steps = self.metric.kappa * self.metric.distance(self.encode(frames), self.encode(goal, goals=True))
        return steps.cpu().numpy().reshape(frames.shape[:-3])[()]

    def reset(self, mask: Any = None) -> None:
        """End the episodes of the envs in `mask`, or of all envs, after which the batch may change size."""
        if self._episodes:
            for env in np.flatnonzero(as_mask(True if mask is None else mask, "mask", len(self._episodes))):
                self._end(self._episodes[env])
                self._episodes[env] = None
        if mask is None:
            self._episodes = []

    def train(self, mode: bool = True, *, metric: bool = True) -> Self:
        """Learn from the episodes that `act` sees. The world model never changes.

        F_phi learns unless `metric` is False, with `route` the graph, and with `adapt` the encoder's copy.
        """
        self.training, self.learning.teaches_metric = mode, metric
        for episode in self._episodes if not mode else ():
            self._store(episode)  # now, or a later train() would join frames across the pause
        return self

    def eval(self) -> Self:
        return self.train(False)

    def _make_router(self, model: FrozenModel) -> Router | TrailFollower | None:
        guide, scale = self._parts.guide, self.metric.displacement.item()
        plan_steps = self.settings.horizon * self.world_model.action_block
        if isinstance(guide, LandmarkGraph):
            return Router(guide, model, self._parts.actions, plan_steps, scale)
        if guide is None:
            logger.warning(
                "This agent has too few or too wide latents to steer by, so it plans as plain TEMPO."
            )
            return None
        return TrailFollower(guide, plan_steps, scale)

    def _present_episodes(
        self, frames: np.ndarray, goals: np.ndarray, first: Any, done: np.ndarray
    ) -> list[EpisodeMemory]:
        if not any(self._episodes):
            self._episodes = [None] * len(frames)
        if len(frames) != len(self._episodes):
            raise InputError(
                f"The batch went from {len(self._episodes)} envs to {len(frames)}. Call reset() before that."
            )
        marked = as_mask(first, "first", len(frames))
        new: list[int] = []
        regoaled: list[int] = []
        for env, episode in enumerate(self._episodes):
            if episode is None or marked[env] or (episode.over and not done[env]):
                new.append(env)
            elif not np.array_equal(episode.goal, goals[env]):
                (new if first is None else regoaled).append(env)
        for env, begun in zip(new, self._begin(list(frames[new]), list(goals[new])), strict=True):
            self._end(self._episodes[env])
            self._episodes[env] = begun
        episodes = [episode for episode in self._episodes if episode is not None]
        for env, latent in zip(
            regoaled, self._planner.encode(list(goals[regoaled]), goals=True), strict=True
        ):
            episodes[env].redirect(goals[env], latent, self.world_model.action_block)
        return episodes

    def _begin(self, frames: list[np.ndarray], goals: list[np.ndarray]) -> list[EpisodeMemory]:
        starts = zip(frames, goals, self._planner.encode(goals, goals=True), strict=True)
        episodes = [EpisodeMemory(frame, goal, latent, self.settings.seed) for frame, goal, latent in starts]
        self._planner.observe(episodes, frames)
        return episodes

    def _end(self, episode: EpisodeMemory | None) -> None:
        if episode is None or episode.over:
            return
        episode.over = True
        if self.training:
            self._store(episode)
            self.learning.teach_metric(STEPS_PER_EPISODE)
            for count in self.learning.counts:
                self.provenance[count] = self.provenance.get(count, 0) + 1

    def _store(self, episode: EpisodeMemory | None) -> None:
        if episode is None:
            return
        encoder = self._planner.tuned
        self.learning.store(episode)
        if self._planner.tuned is not encoder:
            for running in filter(None, self._episodes):
                (running.goal_latent,) = self._planner.encode([running.goal], goals=True)
