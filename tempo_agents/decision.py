"""One decision: begin, observe, aim, plan. `act`, `plan`, `explain` and `Controller` all go through it."""

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from functools import cached_property
from itertools import starmap, zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tempo_agents.adaptation.registration import Moves, Registration
from tempo_agents.inputs import Inputs
from tempo_agents.metric.arrival import off_their_span, picture_distance, radius_of, shows, thumbnails
from tempo_agents.metric.protocol import distance
from tempo_agents.parts import Parts, Radii
from tempo_agents.planning import Cost, Settings, TempoCost
from tempo_agents.planning.episode import EpisodeMemory, Examples, Steps
from tempo_agents.planning.planner import Planner
from tempo_agents.planning.retrying import Retrying
from tempo_agents.planning.staying import NEAR, Staying, path_cost
from tempo_agents.stages import Stages
from tempo_agents.subgoals import Subgoal
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.errors import InputError

FEWEST_TO_GENERALISE = 3  # examples; two cannot say which of them shows the scenery
# The metric of the agent whose cost is running. A cost that calls `agent.metric` thus serves each copy.
COSTING: ContextVar[Any] = ContextVar("costing", default=None)


class Decider:
    """An agent's four stages, and the steps that take an episode from a frame to its next actions.

    It keeps no episode. Its actions are as the world model takes them, and so may be offsets.
    """

    def __init__(self, parts: Parts, settings: Settings, model: FrozenModel) -> None:
        self.parts, self.settings, self.model = parts, settings, model
        self.stages, self.inputs = Stages.of(parts, settings, model), Inputs(parts.sensors, parts.goal)
        self.block, self.axes = model.model.action_block, len(parts.actions.mean)
        self.planner = Planner(model, parts.actions, settings)
        papers = TempoCost(parts.metric, settings.weight, settings.running_weight, settings.action_weight)
        self.cost: Cost = papers if settings.cost is None else self._users_cost
        if settings.stay and parts.hold is None:
            raise InputError("stay=True needs an agent that knows how to hold still. Make it with --hold.")
        self.staying = Staying(self.axes, parts.hold == "repeat" and not parts.sensors.position)
        if settings.retry and not parts.can_take_back:
            raise InputError(
                "retry=True takes moves back, so it needs actions that are velocities or offsets. "
                "If they are, make the agent with --hold zero."
            )
        self.retrying = Retrying(model, parts.actions, self.radii.latent) if settings.retry else None
        if settings.register and not parts.sensors.fixed:
            raise InputError(
                "register=True needs the scenery of a fixed camera, and this agent has none. "
                "`tempo make` and `tempo fit` store it, where the recordings show one."
            )
        fixed = parts.sensors.fixed if settings.register else {}
        self.registration = Registration(fixed, parts.sensors.tiles, model.image_size)

    @property
    def execute(self) -> int:
        """The blocks of a plan that are taken before the next."""
        return getattr(self.stages.search, "execute", self.settings.execute)

    def begin(
        self, frames: Sequence[np.ndarray], goals: Sequence[Steps], record: bool = False
    ) -> list[EpisodeMemory]:
        """With `record`, the episodes keep each search's inside."""
        episodes = [EpisodeMemory(*start, self.settings.seed) for start in zip(frames, goals, strict=True)]
        for episode in episodes:
            episode.decisions = [] if record else None
        self.turn(episodes)
        self.observe(episodes, frames)
        return episodes

    def turn(self, episodes: Sequence[EpisodeMemory]) -> None:
        """Head for the step of its goal that each episode has come to."""
        for episode, latents in zip(episodes, self._goal_latents(episodes), strict=True):
            for example in episode.examples:
                self.inputs.check_scene(example)
            episode.set_goal(latents, self.stages.subgoals_for(episode.generator), self.block)

    def read_goals_again(self, episodes: Sequence[EpisodeMemory]) -> None:
        """After a change in how frames are read. Their plans and subgoals go on."""
        for episode, latents in zip(episodes, self._goal_latents(episodes), strict=True):
            episode.goal_latents = latents

    def _goal_latents(self, episodes: Sequence[EpisodeMemory]) -> tuple[Tensor, ...]:
        return self.encode_goals([one.examples for one in episodes], [one.moves for one in episodes])

    def observe(self, episodes: Sequence[EpisodeMemory], frames: Sequence[np.ndarray]) -> None:
        """Take in the frames that end a block, and move on from any step of a goal that they show."""
        seen = []
        for episode, frame in zip(episodes, frames, strict=True):
            if (moves := self.registration.moves_of(frame, episode.moves)) != episode.moves:
                episode.moves = moves
                self.read_goals_again([episode])
            seen.append(self.registration.restored(frame, moves))
        for episode, frame, latent in zip(episodes, frames, self.stages.encode(seen), strict=True):
            if latent.shape != (width := self.parts.metric.latent_dim,):
                raise InputError(f"The encoder must give {width} values, got {len(latent)}.")
            self._take_in(episode, latent)
            while episode.passed + 1 < len(episode.goal) and self.near(
                frame, latent, episode.examples, episode.goal_latents, moves=episode.moves
            ):
                episode.passed += 1
                self.turn([episode])

    def ahead(self, episode: EpisodeMemory, block: np.ndarray) -> EpisodeMemory:
        """The episode as the world model expects it after `block`. The two share their stages' state."""
        later = episode.after(block)
        self._take_in(later, self.predict(episode, block[None])[0, 0])
        return later

    def _take_in(self, episode: EpisodeMemory, latent: Tensor) -> None:
        context = episode.context
        episode.observe(latent, self.model.model.context_length, self.block * self.axes)
        if self.retrying and context:
            trail = episode.trail or self.retrying.start
            episode.trail = self.retrying.after(
                trail, torch.stack(context), torch.stack(episode.blocks), latent
            )

    @torch.no_grad()
    def aim(self, episode: EpisodeMemory) -> np.ndarray | None:
        """Set the episode's target, and return any actions that the subgoals want in place of a plan."""
        here, examples = episode.context[-1], episode.goal_latents
        nearest = distance(self.parts.metric, here, examples).argmin() if len(examples) > 1 else 0
        goal = episode.goal_latent = examples[nearest]
        aim = episode.subgoals.aim(here, goal)
        target, path, actions = aim if isinstance(aim, Subgoal) else Subgoal(aim)
        if getattr(target, "shape", None) != goal.shape or not torch.as_tensor(target).isfinite().all():
            raise InputError(f"aim must return a finite latent of shape {tuple(goal.shape)}.")
        episode.target, episode.path = torch.as_tensor(target).to(goal), list(path)
        if actions is None or not len(actions):
            return None
        actions, stats = self.whole_blocks(actions, "A subgoal's actions", 2), self.parts.actions
        return actions.clip(stats.low, stats.high).astype(np.float32)

    def plan(self, episodes: Sequence[EpisodeMemory]) -> list[np.ndarray]:
        """Each one's whole plan, which minimises the cost to its target (equations 6 and 7)."""
        return self.planner.plan(self.stages.search, self.cost, episodes)

    def decide(self, episodes: Sequence[EpisodeMemory]) -> list[np.ndarray]:
        """Aim and plan. Gives each episode's `(steps, A)` actions to execute before it decides again."""
        actions = {episode: self.aim(episode) for episode in episodes}
        for episode in episodes:
            if self.retrying and episode.retreat:
                actions[episode] = self.retrying.way_back(episode.retreat).cpu().numpy().copy()
        for episode in (arrived := list(filter(self.stays, episodes))):
            episode.target, _ = self.nearest_example(episode.context[-1], episode.goal_latents)
        actions.update(zip(arrived, self.planner.plan(self.staying, path_cost, arrived), strict=True))
        planning, steps = [one for one in episodes if actions[one] is None], self.execute * self.block
        actions.update(zip(planning, (plan[:steps] for plan in self.plan(planning)), strict=True))
        return [one for episode in episodes if (one := actions[episode]) is not None]

    def breaks_off(self, episode: EpisodeMemory) -> bool:
        """Whether any plan under way should give way to staying, or to a retreat."""
        return self.stays(episode) or bool(episode.retreat)

    def stays(self, episode: EpisodeMemory) -> bool:
        """Whether it is all but at the end of its goal."""
        if not self.settings.stay or episode.passed + 1 < len(episode.goal):
            return False
        if self.staying.repeats and not episode.step:  # it has no last action yet
            return False
        return bool(self.nearest_example(episode.context[-1], episode.goal_latents)[1])

    def nearest_example(self, here: Tensor, examples: Tensor) -> tuple[Tensor, Tensor]:
        """By the latent distance, and whether it is near enough to stay at."""
        apart = (examples - here).norm(dim=-1)
        nearest = examples.index_select(0, apart.argmin(0, keepdim=True))[0]
        return nearest, apart.amin(0) < NEAR * self.radii.latent

    def first_plans(
        self, frames: Sequence[np.ndarray], goals: Sequence[Steps], record: bool = False
    ) -> tuple[list[EpisodeMemory], np.ndarray]:
        """New episodes, and the `(B, steps, A)` plans that they start with."""
        for episode in (episodes := self.begin(frames, goals, record)):
            self.aim(episode)
        return episodes, np.stack(self.plan(episodes))

    def predict(self, episode: EpisodeMemory, plans: np.ndarray) -> Tensor:
        """The `(S, H, D)` latents after each block of `(S, steps, A)` plans."""
        context, past = torch.stack(episode.context), torch.stack(episode.blocks)[1:]
        blocks = torch.from_numpy(plans).to(context).reshape(1, len(plans), -1, self.block * self.axes)
        return self.model.rollout(context[None], past[None], blocks)[0]

    def encode_frames(self, frames: Iterable[np.ndarray], goals: bool = False) -> list[tuple[Tensor, Moves]]:
        """For frames of no episode: each one's latent, and the moves of its cameras that were undone."""
        found = [(frame, self.registration.moves_of(frame)) for frame in frames]
        latents = self.stages.encode(list(starmap(self.registration.restored, found)), goals)
        return [(latent, moves) for latent, (_, moves) in zip(latents, found, strict=True)]

    def encode_goals(self, goals: Sequence[Examples], moves: Sequence[Moves] = ()) -> tuple[Tensor, ...]:
        """`(K, D)` latents for each one's examples, less what the `moves` of its cameras hide."""
        if getattr(self.parts.metric, "own_goal", None):  # which knows that goal by its exact latents
            moves = ()
        frames = [
            self.registration.restored(frame, others=others)
            for examples, others in zip_longest(goals, moves)
            for frame in examples
        ]
        latents = self.stages.encode(frames, goals=True)
        return torch.stack(latents).split(list(map(len, goals))) if latents else ()

    @cached_property
    def radii(self) -> Radii:
        """An agent that had no held-out episodes is calibrated on the ones that it keeps."""
        return self.parts.radii or Radii(radius_of(self.parts.expert, self.block))

    def near(
        self,
        frame: np.ndarray,
        latent: Tensor,
        examples: Examples,
        latents: Tensor,
        share: float = 1,
        moves: Moves | None = None,
    ) -> bool:
        """Whether it is within a `share` of both radii of an example, or unlike them only as they are."""
        radius, picture_radius = (share * (np.inf if one is None else one) for one in self.radii)
        close = ((latents - latent).norm(dim=-1) <= radius).cpu().numpy()
        alike = len(examples) >= FEWEST_TO_GENERALISE and off_their_span(latent, latents, radius) <= radius
        if not (alike or close.any()):
            return False
        moves = self.registration.moves_of(frame) if moves is None else moves
        restored = self.registration.restored
        seen = restored(frame, moves), *(restored(one, others=moves) for one in examples)
        picture, *pictures = (thumbnails(one, self.parts.sensors.across) for one in seen)
        close &= picture_distance(picture, np.stack(pictures)) <= picture_radius
        return bool(close.any() or (alike and shows(picture, np.stack(pictures), picture_radius)))

    def whole_blocks(self, actions: Any, name: str, dimensions: int) -> np.ndarray:
        actions = np.asarray(actions, np.float32)
        shaped = actions.ndim == dimensions and actions.shape[-1] == self.axes
        if not shaped or actions.shape[-2] % self.block or not np.isfinite(actions).all():
            raise InputError(
                f"{name} must be finite, and whole blocks of {self.block} steps by {self.axes} axes. "
                f"Got {actions.shape}."
            )
        return actions

    def _users_cost(self, path: Tensor, candidates: Tensor, goal: Tensor) -> Tensor:
        assert self.settings.cost is not None
        token = COSTING.set(self.parts.metric)
        try:
            return self.settings.cost(path, candidates, goal)
        finally:
            COSTING.reset(token)
