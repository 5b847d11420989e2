"""The agent: it encodes a frame, chooses a target, and searches for the actions that get there."""

import copy
import logging
import tempfile
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from tempo_agents.devices import pick_device
from tempo_agents.explanation import Explanation
from tempo_agents.inputs import Inputs, as_mask
from tempo_agents.learning import OnlineLearning
from tempo_agents.metric import LatentBuffer, MetricLearner, MetricSettings
from tempo_agents.metric.arrival import picture_distance, radius_of
from tempo_agents.metric.learner import OFFLINE_STEPS
from tempo_agents.metric.protocol import distance
from tempo_agents.metric.registry import PAPERS, Choice, calibrated
from tempo_agents.planning import Cost, Settings, TempoCost
from tempo_agents.planning.costs import Redirected
from tempo_agents.planning.episode import Decision, EpisodeMemory
from tempo_agents.planning.planner import Planner
from tempo_agents.pretrained import sharing
from tempo_agents.pretrained.episodes import Episodes
from tempo_agents.pretrained.fitting import PRIOR_STEPS_A_STEP, fit_offline
from tempo_agents.pretrained.judging import with_calibration, with_decoder
from tempo_agents.pretrained.loading import load_parts, opened_for
from tempo_agents.pretrained.notices import notices
from tempo_agents.pretrained.parts import Parts
from tempo_agents.pretrained.storage import write_agent
from tempo_agents.stages import Stages
from tempo_agents.subgoals import Subgoal
from tempo_agents.subgoals.guides import build_guide
from tempo_agents.world_models import WorldModel
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.protocol import FrozenModel
from tempo_agents.world_models.registry import size_of
from tempo_datasets.errors import InputError
from tempo_datasets.files import PathLike, atomic

logger = logging.getLogger(__name__)


class TempoAgent:
    """An agent that plans to a goal image. Get one from `from_pretrained` or `fit`."""

    def __init__(
        self, parts: Parts, settings: Settings, device: torch.device, name: str | None = None
    ) -> None:
        self.device, self.name, self.training = device, name, False
        self.keeps_decisions = False
        self._episodes: list[EpisodeMemory | None]
        self._copied_from: WeakSet[Any] = WeakSet()  # the metrics that a user's cost may have been built on
        self._assemble(parts, settings)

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
        metric: Choice | None = None,
        **settings: Any,
    ) -> Self:
        """Load a name such as `best/cube`, a folder, `hf://user/name`, or a checkpoint of LeWM or PLDM.

        A full-size model without F_phi is given one, which is cached. The agent is frozen until `train()`.

        Args:
            size: For a name: the shipped `compact` weights, or the published `full` ones.
            task: The task that the weights must have been trained on.
            dataset: Episodes to fit a distance on, for a world model that has none.
            world_model: Your own model, for an agent that was saved with it.
            metric: Your own distance, for an agent that was saved with it. It gets the saved weights.
            settings: Any field of `Settings`, such as `weight=0` for the flat planner.
        """
        device = pick_device(device)
        parts, chosen = load_parts(name_or_folder, size, task, dataset, world_model, metric, device, settings)
        agent = cls(parts, chosen, device, str(name_or_folder))
        for notice in notices(str(name_or_folder), agent.size, agent.provenance):
            logger.warning(notice)
        return agent

    @classmethod
    def fit(
        cls,
        world_model: WorldModel,
        episodes: Episodes,
        *,
        action_space: Box | Discrete | None = None,
        task: str | None = None,
        kappa: int = 25,
        max_gap: int = 75,
        steps: int = OFFLINE_STEPS,
        metric: Choice = PAPERS,
        decoder: bool = False,
        frames: int | None = None,
        device: str | torch.device = "auto",
        **settings: Any,
    ) -> Self:
        """Fit a distance offline to any world model. A torch module is put in eval mode.

        Args:
            episodes: A data set in any format, whose train split is used, or a list of `Episode`.
            action_space: Gives the action bounds: by default the task's, or else the recorded range.
            task: What the episodes are of, where their columns do not tell.
            kappa: The steps that have unit length.
            max_gap: The most steps that the distance is calibrated to.
            frames: About the most frames to encode. By default all, and 10,000 for a full-size model.
            steps: Gradient steps on the distance. With `prior=True` the prior gets twice as many.
            metric: `temporal` for the paper's F_phi, `quasimetric`, or a `Metric`, which is trained in place.
            decoder: Also fit the decoder that lets `explain` show imagined frames.
            settings: Any field of `Settings` or of `MetricSettings`.
        """
        sizes = {one.name: settings.pop(one.name) for one in fields(MetricSettings) if one.name in settings}
        chosen, model = Settings().changed(**settings), FrozenModel(world_model, pick_device(device))
        parts = fit_offline(
            model,
            source := opened_for(world_model, episodes, task),
            action_space=action_space,
            kappa=kappa,
            max_gap=max_gap,
            steps=steps,
            frames=frames,
            seed=chosen.seed,
            metric=metric,
            metric_settings=MetricSettings(**sizes),
            prior_steps=PRIOR_STEPS_A_STEP * steps if chosen.needs_prior else None,
        )
        parts = with_decoder(parts, model, source, steps, chosen.seed) if decoder else parts
        return cls(with_calibration(parts, model, source), chosen, model.device)

    def save_pretrained(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write `config.json` and `model.safetensors`. No code is saved, and a warning names any of yours."""
        with atomic(Path(folder), overwrite=overwrite, folder=MODEL_FOLDER) as draft:
            write_agent(draft, self.parts, self.settings)

    def push_to_hub(self, repo: str, *, private: bool = True, token: str | None = None) -> str:
        """Commit the agent and a model card to `user/name` on the Hugging Face Hub.

        It returns `hf://user/name@revision`, for `from_pretrained`. `private` is for a new repository.
        """
        with tempfile.TemporaryDirectory() as folder:
            write_agent(Path(folder), self.parts, self.settings)
            return sharing.upload(Path(folder), repo, self.provenance, private, token)

    def with_settings(self, **settings: Any) -> Self:
        """A frozen agent with the same world model, those settings, and copies of all that can learn."""
        learned = ("metric", "provenance", "guide", "prior")
        copies = {name: copy.deepcopy(getattr(self.parts, name)) for name in learned}
        own = {
            name: copy.deepcopy(part) for name, part in self.settings.own.items() if hasattr(part, "learn")
        }
        chosen = self.settings.changed(**{**own, **settings})
        twin = type(self)(replace(self.parts, **copies), chosen, self.device, self.name)
        twin._copied_from.update([self.metric, *self._copied_from])
        return twin.eval()

    @property
    def settings(self) -> Settings:
        """How it plans. Assigning to this, to `metric` or to `cost` ends the episodes that are under way."""
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._reassemble(self.parts, settings)

    @property
    def metric(self) -> Any:
        """The learned distance, which the cost, `steps_to_goal` and online learning all use."""
        return self._parts.metric

    @metric.setter
    def metric(self, metric: Any) -> None:
        old = self.metric
        if not hasattr(metric, "displacement"):
            calibrated(metric, old.latent_dim, old.kappa, old.max_gap)
        if metric.displacement == 1:  # it has not been fitted, and dbar belongs to the latent space
            metric.displacement.copy_(old.displacement)
        if self.settings.cost is not None:
            logger.warning("Your cost stays as it is. If it holds the old metric, build it again.")
        self._copied_from.clear()
        self._reassemble(replace(self.parts, metric=metric), self.settings)

    @property
    def cost(self) -> Cost:
        """What ranks candidate plans: TEMPO's cost, or the one that was given."""
        chosen = self.settings
        if chosen.cost is None:
            return TempoCost(self.metric, chosen.weight, chosen.running_weight, chosen.action_weight)
        return (
            Redirected(chosen.cost, self.metric, self._copied_from).cost if self._copied_from else chosen.cost
        )

    @cost.setter
    def cost(self, cost: Cost | None) -> None:
        self.settings = self.settings.changed(cost=cost)

    @property
    def world_model(self) -> WorldModel:
        """The frozen model. A distance holds for one latent space, so another model needs a new `fit`."""
        return self._parts.world_model

    @world_model.setter
    def world_model(self, model: WorldModel) -> None:
        self._reassemble(replace(self.parts, world_model=model), self.settings)

    @property
    def parts(self) -> Parts:
        """Everything that it has learned."""
        return (
            replace(self._parts, encoder=self._stages.encoder.tuned) if self.settings.adapt else self._parts
        )

    @property
    def provenance(self) -> dict[str, Any]:
        """The record of its task, its data and its training."""
        return self._parts.provenance

    @property
    def size(self) -> str:
        """The kind of its world model: compact, full, patch or custom."""
        return size_of(self.world_model)

    @property
    def env_kwargs(self) -> dict[str, Any]:
        """The cheapest `gym.make` keywords that this agent works with."""
        keywords: dict[str, Any] = {"frame_stride": self.world_model.action_block}
        if size := self._stages.model.image_size:
            keywords["image_size"] = size
        trained_on = self.provenance.get("train", {}).get("data", {}).get("render_quality", "default")
        if trained_on != "default":
            keywords["render_quality"] = trained_on
        return keywords

    @property
    def router(self) -> Any:
        """The stage that chooses subgoals, with `route`."""
        return self._stages.subgoals if self.settings.route and self._parts.guide else None

    @property
    def routes(self) -> list[list[int]]:
        """Each env's present route, as indices of its guide's landmarks or latents. Empty if it has none."""
        return [episode.path if episode else [] for episode in self._episodes]

    @property
    def decisions(self) -> list[list[Decision]]:
        """Each env's searches in its present episode, if that began while `keeps_decisions` was True."""
        return [(episode and episode.decisions) or [] for episode in self._episodes]

    def act(self, obs: Any, goal: Any, *, first: Any = None, done: Any = None) -> np.ndarray:
        """The next action for one frame, or for each of a batch. Call it once for every env step.

        Args:
            obs: Frames, or a dict of them and of proprioception for an agent that was trained on such.
            goal: The same, or the first camera's image alone, or the path of an image file.
            first: Which envs start an episode now. Without it, those whose goal has changed do.
            done: Which envs show an episode's last frame. They are recorded but not planned for.
        """
        frames, goals, single = self._inputs.batch(obs, goal)
        done = as_mask(done, "done", len(frames))
        positions = self._inputs.position(obs, (len(frames), len(self._idle)))
        episodes = self._present_episodes(frames, goals, first, done)
        block = self.world_model.action_block

        # The encoder reads the frame that ends each block.
        due = [env for env, episode in enumerate(episodes) if not episode.over and episode.step % block == 0]
        moved = [env for env in due if episodes[env].step]
        self._observe([episodes[env] for env in moved], [frames[env] for env in moved])
        for env in due if self.training else ():
            self.learning.record(episodes[env], frames[env])
        for env in np.flatnonzero(done).tolist():
            self._end(episodes[env])

        # Where a plan has run out, the subgoals give a target.
        for episode in episodes:
            if not episode.over and not episode.queue and (scripted := self._aim(episode)) is not None:
                episode.queue.extend(scripted)

        # The search minimises the cost to that target, and the cost holds the metric (equations 6 and 7).
        deciding = [episode for episode in episodes if not episode.over and not episode.queue]
        for episode, plan in zip(deciding, self._plans(deciding), strict=True):
            episode.queue.extend(plan[: self._execute * block])
        if deciding and self.training:
            self.learning.teach_metric(self.learner.settings.steps_per_decision)  # equation 8

        actions = np.stack([self._idle if episode.over else episode.next_action() for episode in episodes])
        actions = self._parts.actions.for_env(actions + positions)
        return actions[0] if single else actions

    def plan(self, obs: Any, goal: Any) -> np.ndarray:
        """The whole first plan of an episode, `(..., horizon * action_block, A)`. It leaves `act` alone."""
        frames, goals, single = self._inputs.batch(obs, goal)
        plans = np.stack(self._plans(self._aimed(frames, goals)))
        return plans[0] if single else plans

    def explain(self, obs: Any, goal: Any) -> Explanation:
        """The first plan, with the latents and frames that the agent imagines, its cost and its search."""
        frames, goals, single = self._inputs.batch(obs, goal)
        episodes = self._aimed(frames, goals)
        for episode in episodes:
            episode.decisions = []
        self._plans(episodes)
        return Explanation.of(
            [one for episode in episodes for one in episode.decisions or ()], single, self.parts, self.cost
        )

    def begin(self, obs: Any, goal: Any, actions: np.ndarray) -> None:
        """Start a batch of episodes in which `act` gives `actions`, `(B, steps, A)`, before it plans."""
        frames, goals, _ = self._inputs.batch(obs, goal)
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
        return self._latents(self._inputs.frames(frames, "goal" if goals else "frames"), goals)

    @torch.no_grad()
    def steps_to_goal(self, frames: Any, goal: Any) -> np.ndarray:
        """The learned distance in env steps, to one goal or to a goal for each frame."""
        frames, goal = self._inputs.pairs(frames, goal)
        apart = distance(self.metric, self._latents(frames), self._latents(goal, goals=True))
        return (self.metric.kappa * apart).cpu().numpy().reshape(frames.shape[:-3])[()]

    def reached(self, obs: Any, goal: Any) -> np.ndarray:
        """Whether each frame shows its goal: its latent and its picture are both within about one block.

        Both radii were calibrated on held-out episodes. It is an estimate, and not a task's success rule.
        """
        frames, goal = self._inputs.pairs(obs, goal)
        apart = (self._latents(frames) - self._latents(goal, goals=True)).norm(dim=-1)
        near = (apart <= self._radius).cpu().numpy().reshape(frames.shape[:-3])
        if (radius := self.provenance.get("picture_radius")) is not None:
            near &= picture_distance(frames, goal, self._inputs.tiles) <= radius
        return near[()]

    @property
    def _radius(self) -> float:
        """An agent with no held-out episodes is calibrated on the ones that it keeps."""
        return self.provenance.get("goal_radius") or radius_of(
            self._parts.expert, self.world_model.action_block
        )

    def reset(self, mask: Any = None) -> None:
        """End the episodes of the envs in `mask`, or of all envs, after which the batch may change size."""
        if self._episodes:
            for env in np.flatnonzero(as_mask(True if mask is None else mask, "mask", len(self._episodes))):
                self._end(self._episodes[env])
                self._episodes[env] = None
        if mask is None:
            self._episodes = []

    def train(self, mode: bool = True, *, metric: bool = True, prior: bool = True) -> Self:
        """Learn from the episodes that `act` sees. The world model never changes.

        The distance learns unless `metric` is False, and an action prior unless `prior` is. So does each
        other stage that can: with `route` the graph, and with `adapt` the encoder's copy.
        """
        self.training = mode
        for episode in self._episodes if not mode else ():
            self._store(episode)  # now, or a later train() would join frames across the pause
        self.learning.train(mode, metric, prior)
        return self

    def eval(self) -> Self:
        """Stop learning."""
        return self.train(False)

    def _assemble(self, parts: Parts, settings: Settings) -> None:
        if parts.guide is None and (settings.route or settings.subgoals == "route"):
            block, scale = parts.world_model.action_block, parts.metric.displacement.item()
            parts = replace(parts, guide=build_guide(parts.expert, block, scale))
        model = FrozenModel(parts.world_model, self.device)
        parts = replace(parts, world_model=model.model)
        self._stages = Stages.of(parts, settings, model)
        self._parts, self._settings = parts, settings
        metric = parts.metric.to(self.device).eval()
        self.learner = MetricLearner(metric, LatentBuffer(parts.expert), settings.seed, parts.metric_settings)
        self.learning = OnlineLearning(self._stages, self.learner)
        self._planner = Planner(self._stages.model, parts.actions, settings)
        self._execute: int = getattr(self._stages.search, "execute", settings.execute)
        self._inputs = Inputs(parts.provenance)
        self._idle = np.clip(0, parts.actions.low, parts.actions.high).astype(np.float32)
        self._episodes = []

    def _reassemble(self, parts: Parts, settings: Settings) -> None:
        self.reset()
        before = self.learning
        self._assemble(parts, settings)
        self.learning.take_over(before)
        self.learning.train(self.training, before.teaches_metric, before.teaches_prior)

    def _latents(self, frames: np.ndarray, goals: bool = False) -> torch.Tensor:
        return torch.stack(self._stages.encode(list(frames.reshape(-1, *frames.shape[-3:])), goals))

    def _observe(self, episodes: list[EpisodeMemory], frames: list[np.ndarray]) -> None:
        model = self.world_model
        for episode, latent in zip(episodes, self._stages.encode(frames), strict=True):
            if latent.shape != (self.metric.latent_dim,):
                raise InputError(f"The encoder must give {self.metric.latent_dim} values, got {len(latent)}.")
            episode.observe(latent, model.context_length, model.action_block * len(self._idle))

    @torch.no_grad()
    def _aim(self, episode: EpisodeMemory) -> np.ndarray | None:
        """Set the episode's target, and return any actions that the subgoals want in place of a plan."""
        aim = episode.subgoals.aim(episode.context[-1], episode.goal_latent)
        target, path, actions = aim if isinstance(aim, Subgoal) else Subgoal(aim)
        if getattr(target, "shape", None) != episode.goal_latent.shape:
            raise InputError(f"aim must return a latent of shape {tuple(episode.goal_latent.shape)}.")
        episode.target, episode.path = torch.as_tensor(target).to(episode.goal_latent), list(path)
        if actions is None:
            return None
        actions, stats, block = np.asarray(actions), self._parts.actions, self.world_model.action_block
        if actions.shape[1:] != self._idle.shape or len(actions) % block:
            raise InputError(f"A subgoal's actions must be whole blocks of {block}, got {actions.shape}.")
        return actions.clip(stats.low, stats.high).astype(np.float32)

    def _aimed(self, frames: np.ndarray, goals: np.ndarray) -> list[EpisodeMemory]:
        for episode in (episodes := self._begin(list(frames), list(goals))):
            self._aim(episode)
        return episodes

    def _plans(self, episodes: list[EpisodeMemory]) -> list[np.ndarray]:
        return self._planner.plan(self._stages.search, self.cost, episodes) if episodes else []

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
        self._set_goals([episodes[env] for env in regoaled], list(goals[regoaled]))
        return episodes

    def _begin(self, frames: list[np.ndarray], goals: list[np.ndarray]) -> list[EpisodeMemory]:
        episodes = [EpisodeMemory(*start, self.settings.seed) for start in zip(frames, goals, strict=True)]
        for episode in episodes if self.keeps_decisions else ():
            episode.decisions = []
        self._set_goals(episodes, goals)
        self._observe(episodes, frames)
        return episodes

    def _set_goals(self, episodes: list[EpisodeMemory], goals: list[np.ndarray]) -> None:
        for episode, goal, latent in zip(
            episodes, goals, self._stages.encode(goals, goals=True), strict=True
        ):
            self._inputs.check_scene(goal)
            subgoals = self._stages.subgoals_for(episode.generator)
            episode.set_goal(goal, latent, subgoals, self.world_model.action_block)

    def _end(self, episode: EpisodeMemory | None) -> None:
        if episode is None or episode.over:
            return
        episode.over = True
        if self.training:
            self._store(episode)
            self.learning.teach_metric(self.learner.settings.steps_per_episode)
            for count in self.learning.counts:
                self.provenance[count] = self.provenance.get(count, 0) + 1

    def _store(self, episode: EpisodeMemory | None) -> None:
        if episode is not None and self.learning.store(episode):
            for running in filter(None, self._episodes):
                (running.goal_latent,) = self._stages.encode([running.goal], goals=True)
