"""The agent's public calls. `decision.py` has what a decision does."""

import copy
import logging
import tempfile
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from tempo_agents.decision import COSTING, Decider
from tempo_agents.devices import pick_device
from tempo_agents.episodes import Episodes
from tempo_agents.explanation import Explanation
from tempo_agents.goals import AnyOf, InOrder
from tempo_agents.inputs import Seen
from tempo_agents.learning import OnlineLearning
from tempo_agents.making.episodes import opened_for
from tempo_agents.making.fitting import fit_parts
from tempo_agents.making.loading import load_parts
from tempo_agents.making.schedule import Schedule
from tempo_agents.metric import LatentBuffer, MetricLearner, MetricSettings
from tempo_agents.metric.protocol import distance
from tempo_agents.metric.registry import PAPERS, Choice, calibrated
from tempo_agents.parts import Parts
from tempo_agents.planning import Cost, Settings
from tempo_agents.planning.costs import holding
from tempo_agents.planning.episode import Decision
from tempo_agents.pretrained import sharing
from tempo_agents.pretrained.notices import notices
from tempo_agents.pretrained.storage import write_agent
from tempo_agents.subgoals.guides import build_guide
from tempo_agents.world_models import WorldModel
from tempo_agents.world_models.checkpoints import MODEL_FOLDER
from tempo_agents.world_models.protocol import FrozenModel
from tempo_agents.world_models.registry import size_of
from tempo_datasets import InputError, Source
from tempo_datasets.errors import require_whole
from tempo_datasets.files import PathLike, atomic

logger = logging.getLogger(__name__)


class TempoAgent:
    """An agent that plans to a goal image. Get one from `from_pretrained` or `fit`.

    Example:
        >>> import gymnasium as gym
        >>> agent = TempoAgent.from_pretrained("best/tworoom")
        >>> obs, info = gym.make("tempo/TwoRoom-v0").reset(seed=0)
        >>> agent.act(obs, info["goal"]).shape
        (2,)
    """

    def __init__(
        self, parts: Parts, settings: Settings, device: torch.device, name: str | None = None
    ) -> None:
        self.device, self.name, self.keeps_decisions = device, name, False
        self._assemble(parts, settings)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: PathLike,
        *,
        size: str = "compact",
        task: str | None = None,
        dataset: Source | None = None,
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
            settings: Any keyword of `Settings`, such as `weight=0` for the flat planner.
        """
        device = pick_device(device)
        parts, chosen = load_parts(name_or_folder, size, task, dataset, world_model, metric, device, settings)
        agent = cls(parts, chosen, device, str(name_or_folder))
        for notice in notices(str(name_or_folder), agent.size, parts):
            logger.warning(notice)
        return agent

    @classmethod
    def fit(
        cls,
        world_model: WorldModel,
        episodes: Source,
        *,
        action_space: Box | Discrete | None = None,
        task: str | None = None,
        kappa: int = Schedule.kappa,
        max_gap: int = Schedule.max_gap,
        steps: int = Schedule.offline_steps,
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
            steps: Gradient steps on the distance. A prior or proposed subgoals, if chosen, get twice as many.
            metric: `temporal` for the paper's F_phi, `quasimetric`, `bootstrapped`, or a `Metric`, which is
                trained in place.
            decoder: Also fit the decoder that lets `explain` show imagined frames.
            settings: Any keyword of `Settings` or of `MetricSettings`.
        """
        sizes = {one.name: settings.pop(one.name) for one in fields(MetricSettings) if one.name in settings}
        chosen, model = Settings().changed(**settings), FrozenModel(world_model, pick_device(device))
        require_whole(0, steps=steps)
        schedule = Schedule(steps, 0, kappa=kappa, max_gap=max_gap, frames=frames).just_for(chosen, decoder)
        source = opened_for(world_model, episodes, task)
        parts = fit_parts(model, source, schedule, chosen.seed, metric, MetricSettings(**sizes), action_space)
        return cls(parts, chosen, model.device)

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
        own = {name: copy.deepcopy(one) for name, one in self.settings.own.items() if hasattr(one, "learn")}
        chosen = self.settings.changed(**settings)
        own = {name: one for name, one in own.items() if chosen.own.get(name) is self.settings.own[name]}
        if chosen.cost is not None:
            own["cost"] = holding(chosen.cost, self.metric, copies["metric"])
        twin = type(self)(replace(self.parts, **copies), replace(chosen, **own), self.device, self.name)
        return twin.eval()

    def act(self, obs: Any, goal: Any = None, *, first: Any = None, done: Any = None) -> np.ndarray:
        """The next action for one frame, or for each of a batch. Call it once for every env step.

        Args:
            obs: RGB frames, or a dict of them and of proprioception for an agent that was trained on such.
            goal: The same, the first camera's image alone, the path of an image file, an `AnyOf` or an
                `InOrder`. By default the agent's own `goal`.
            first: Which envs start an episode now. Without it, those whose goal has changed do.
            done: Which envs show an episode's last frame. They are recorded but not planned for.
        """
        frames, goals, single = self.decider.inputs.batch(obs, goal)
        positions = self.decider.inputs.position(obs, (len(frames), self.decider.axes))
        actions = self._episodes.step(frames, goals, positions, first, done, self.keeps_decisions)
        return self.parts.actions.for_env(actions)[0 if single else ...]

    def plan(self, obs: Any, goal: Any = None) -> np.ndarray:
        """An episode's whole first plan, `(..., steps, A)`, in the units of `act`, which it leaves alone."""
        frames, goals, single = self.decider.inputs.batch(obs, goal)
        _, plans = self.decider.first_plans(list(frames), goals)
        return self.decider.inputs.targets(obs, plans)[0 if single else ...]

    def explain(self, obs: Any, goal: Any = None) -> Explanation:
        """The first plan, with the latents and frames that the agent imagines, its cost and its search."""
        frames, goals, single = self.decider.inputs.batch(obs, goal)
        episodes, plans = self.decider.first_plans(list(frames), goals, record=True)
        decisions = [one for episode in episodes for one in episode.decisions or ()]
        return Explanation.of(
            decisions, self.decider.inputs.targets(obs, plans), single, self.parts, self.cost
        )

    def begin(self, obs: Any, goal: Any, actions: np.ndarray) -> None:
        """Start a batch of episodes in which `act` gives `actions`, `(B, steps, A)`, before it plans."""
        frames, goals, _ = self.decider.inputs.batch(obs, goal)
        if len(actions := self.decider.whole_blocks(actions, "The actions", 3)) != len(frames):
            raise InputError(f"Give whole action blocks for each of {len(frames)} envs, got {actions.shape}.")
        self._episodes.open_with(frames, goals, actions, self.keeps_decisions)

    def encode(self, frames: Any, *, goals: bool = False) -> torch.Tensor:
        """`(N, D)` latents as the planner sees them, for any frames `(..., H, W, 3)`."""
        frames = self.decider.inputs.frames(frames, "goal" if goals else "frames")
        seen = self.decider.encode_frames(frames.reshape(-1, *frames.shape[-3:]), goals)
        return torch.stack([latent for latent, _ in seen])

    @torch.no_grad()
    def steps_to_goal(self, frames: Any, goal: Any = None) -> np.ndarray:
        """The learned distance in env steps, to one goal or to a goal for each frame.

        It is to the nearest example of an `AnyOf`, and through every step of an `InOrder`.
        """
        decider, found, encoded = self.decider, [], {}
        goals = decider.inputs.goals(goal, shown := decider.inputs.frames(frames, "frames"))
        seen = decider.encode_frames(shown.reshape(-1, *shown.shape[-3:]))
        for (latent, moves), steps in zip(seen, goals, strict=True):
            if (key := (id(steps), *moves.items())) not in encoded:
                encoded[key] = decider.encode_goals(steps, [moves] * len(steps))
            here, so_far = latent[None], latent.new_zeros(1)
            for examples in encoded[key]:
                so_far, here = (
                    (so_far[:, None] + distance(self.metric, here[:, None], examples)).amin(0),
                    examples,
                )
            found.append(so_far.min())
        return (self.metric.kappa * torch.stack(found)).cpu().numpy().reshape(shown.shape[:-3])[()]

    def reached(self, obs: Any, goal: Any = None) -> np.ndarray:
        """Whether each frame shows its goal: its latent and its picture are both within about one block.

        Both radii were calibrated on held-out episodes. It is an estimate, and not a task's success rule.
        An `InOrder` is reached at its last step, once `act` or earlier calls have seen the others.
        """
        frames = self.decider.inputs.frames(obs, "frames")
        found = self._episodes.reached(
            frames.reshape(-1, *frames.shape[-3:]), self.decider.inputs.goals(goal, frames)
        )
        return np.reshape(found, frames.shape[:-3])[()]

    def reset(self, mask: Any = None) -> None:
        """End the episodes of the envs in `mask`, or of all envs, after which the batch may change size."""
        self._episodes.reset(mask)

    def train(self, mode: bool = True, *, metric: bool = True, prior: bool = False) -> Self:
        """Learn from the episodes that `act` sees. The world model never changes.

        The distance learns unless `metric` is False. So does each other stage that can: with `route` the
        graph, and with `adapt` the encoder's copy. An action prior learns only with `prior`, since imitating
        its own failures can make it worse.
        """
        if not mode:
            self._episodes.pause()
        self.learning.train(mode, metric, prior)
        return self

    def eval(self) -> Self:
        """Stop learning."""
        return self.train(False)

    @property
    def training(self) -> bool:
        """Whether it is in `train()` mode."""
        return self.learning.training

    @property
    def goal(self) -> Any:
        """The goal that it is saved with, and goes to when it is given none."""
        if self.parts.goal is None:
            return None
        steps = [[frame.copy().view(Seen) for frame in one] for one in self.parts.goal]
        goals = [AnyOf(one) if len(one) > 1 else one[0] for one in steps]
        return InOrder(goals) if len(goals) > 1 else goals[0]

    @goal.setter
    def goal(self, goal: Any) -> None:
        steps = None if goal is None else self.decider.inputs.to_save(goal, self.decider.model.image_size)
        self._reassemble(replace(self.parts, goal=steps), self.settings)

    @property
    def settings(self) -> Settings:
        """How it plans. Assigning to this, to `metric` or to `cost` ends the episodes that are under way."""
        return self.decider.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._reassemble(self.parts, settings)

    @property
    def metric(self) -> Any:
        """The learned distance. Inside a cost, it is that of whichever copy of the agent is planning."""
        return self.decider.parts.metric if COSTING.get() is None else COSTING.get()

    @metric.setter
    def metric(self, metric: Any) -> None:
        old = self.metric
        if not hasattr(metric, "displacement"):
            calibrated(metric, old.latent_dim, old.kappa, old.max_gap)
        if metric.displacement == 1:  # it has not been fitted, and dbar belongs to the latent space
            metric.displacement.copy_(old.displacement)
        if self.settings.cost is not None:
            logger.warning("Your cost stays as it is. If it holds the old metric, build it again.")
        self._reassemble(replace(self.parts, metric=metric), self.settings)

    @property
    def cost(self) -> Cost:
        """What ranks candidate plans: TEMPO's cost, or the one that was given."""
        return self.decider.cost

    @cost.setter
    def cost(self, cost: Cost | None) -> None:
        self.settings = self.settings.changed(cost=cost)

    @property
    def world_model(self) -> WorldModel:
        """The frozen model. A distance holds for one latent space, so another model needs a new `fit`."""
        return self.decider.parts.world_model

    @world_model.setter
    def world_model(self, model: WorldModel) -> None:
        self._reassemble(replace(self.parts, world_model=model), self.settings)

    @property
    def parts(self) -> Parts:
        """Everything that it has learned."""
        parts, encoder = self.decider.parts, self.decider.stages.encoder
        return replace(parts, encoder=encoder.tuned) if self.settings.adapt else parts

    @property
    def provenance(self) -> dict[str, Any]:
        """The record of its task, its data and its training."""
        return self.decider.parts.provenance

    @property
    def size(self) -> str:
        """The kind of its world model: compact, full, patch or custom."""
        return size_of(self.world_model)

    @property
    def env_kwargs(self) -> dict[str, Any]:
        """The cheapest `gym.make` keywords that this agent works with."""
        keywords: dict[str, Any] = {"frame_stride": self.decider.block}
        if (size := self.decider.model.image_size) and not self.parts.sensors.tiles:
            keywords["image_size"] = size
        if (quality := self.parts.sensors.render_quality) != "default":
            keywords["render_quality"] = quality
        return keywords

    @property
    def routes(self) -> list[list[int]]:
        """Each env's present route, as indices of its guide's landmarks or latents. Empty if it has none."""
        return [episode.path if episode else [] for episode in self._episodes.running]

    @property
    def decisions(self) -> list[list[Decision]]:
        """Each env's searches in its present episode, if that began while `keeps_decisions` was True."""
        return [(episode and episode.decisions) or [] for episode in self._episodes.running]

    def _assemble(self, parts: Parts, settings: Settings) -> None:
        if parts.guide is None and settings.route:
            block, scale = parts.world_model.action_block, parts.metric.displacement.item()
            parts = replace(parts, guide=build_guide(parts.expert, block, scale))
        model, metric = FrozenModel(parts.world_model, self.device), parts.metric.to(self.device).eval()
        self.decider = Decider(replace(parts, world_model=model.model), settings, model)
        self.learner = MetricLearner(metric, LatentBuffer(parts.expert), settings.seed, parts.metric_settings)
        self.learning = OnlineLearning(self.decider.stages, self.learner)
        self._episodes = Episodes(self.decider, self.learning)

    def _reassemble(self, parts: Parts, settings: Settings) -> None:
        self.reset()
        before = self.learning
        self._assemble(parts, settings)
        self.learning.take_over(before)
