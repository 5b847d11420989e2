"""Push-T: a round agent pushes a T-shaped block, on stable-worldmodel's simulator."""

import os
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

import cv2
import numpy as np
import shapely

from tempo_datasets.errors import require_between, require_choice
from tempo_envs.simulator import Simulator, Snapshot, Window
from tempo_envs.tasks.angles import angle_between
from tempo_envs.tasks.pusher import Pusher

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "ale-py not found|pkg_resources is deprecated")
    import pygame
    from stable_worldmodel.envs.pusht import PushT as PushTEnv
    from stable_worldmodel.envs.utils import DrawOptions

SUCCESS_DISTANCE, SUCCESS_ANGLE = 20.0, np.pi / 9
ARENA, WALLS = 512, (7.0, 504.0)
AGENT_STARTS, BLOCK_STARTS = (50, 450), (100, 400)
RADIUS, LARGER_RADIUS, MOST_SEVERITY = 15.0, 22.5, 3  # the simulator's agent.scale of 40 and 60
TARGETS = ((170, 170, 0), (342, 342, 2 * np.pi))  # the least and the greatest of a random pose
EXPERT_NOISE = 0.1
DETOUR_SPREAD, DETOUR_SPEEDS, DETOUR_NOISE, DETOUR_LEG = 120.0, (0.05, 0.45), (0.05, 0.2), (3, 10)
PLACED_DISTANCE, PLACED_ANGLE = 4.0, 0.05  # where the expert stops


class PushT(Simulator):
    """The state is the agent's position, the block's position and angle, and the agent's velocity.

    The green T is where the expert takes the block. It is in every frame of the published data and never
    moves, so it stays as scenery: it says nothing of a window's goal.
    """

    name = "PushT"
    episode_steps = 200
    shows_target = True

    def __init__(self, **view: Any) -> None:
        super().__init__(**view)
        self._build()
        self.action_space = self._table.action_space
        self.begin(0)

    def _build(self) -> None:
        self._table = PushTEnv(with_target=self.shows_target)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Casting input x")
            self._table.reset(seed=0)
        self._table.space.remove(*self._table.agent.shapes, *self._table.space.static_body.shapes)
        self._table.block.position = (-ARENA, -ARENA)
        self._table.space.reindex_shapes_for_body(self._table.block)
        self._table.render()
        self._floor = self._table.screen

    def begin(self, seed: int) -> None:
        self.restore(Snapshot(seed, np.zeros((0, 2), np.float32), np.zeros(0)))

    def restore(self, snapshot: Snapshot) -> bool:
        """Contacts carry state that no call sets, so only a replay restores exactly. The shift follows it."""
        self._lay_table(np.random.default_rng(snapshot.seed))
        self._origin = snapshot
        self._taken: list[np.ndarray] = []
        if snapshot.replays:
            for action in snapshot.actions:
                self._table.step(action)
        else:
            self._place(snapshot.state.tolist())
        return self._resize_agent(self.factors.get("radius", RADIUS))

    def _place(self, state: list[float]) -> None:
        """The simulator's own setter would take a step of the physics, and drift."""
        agent, block = self._table.agent, self._table.block
        agent.position, agent.velocity, block.angle = state[:2], state[5:], state[4]
        block.position = state[2:4]
        for body in (agent, block):
            self._table.space.reindex_shapes_for_body(body)

    def _lay_table(self, rng: np.random.Generator, shape: str = "T") -> None:
        self._shape = shape
        set_up(self._table, shape)
        self._scatter(rng)

    def _scatter(self, rng: np.random.Generator) -> None:
        """The simulator's own range of starts, less those in which things overlap."""
        agent, block = self._table.agent, self._table.block
        while True:
            agent.position = tuple(rng.uniform(*AGENT_STARTS, 2))
            block.angle = rng.uniform(0, 2 * np.pi)
            block.position = tuple(rng.uniform(*BLOCK_STARTS, 2))
            outline = _outline(block)
            inside = WALLS[0] < min(outline.bounds) and max(outline.bounds) < WALLS[1]
            if inside and outline.distance(shapely.Point(agent.position)) > RADIUS:
                break
        for body in (agent, block):
            self._table.space.reindex_shapes_for_body(body)

    def _resize_agent(self, radius: float) -> bool:
        if radius == RADIUS:
            return False
        agent = self._table.agent
        (disc,) = agent.shapes
        disc.unsafe_set_radius(radius)
        centre, blocked = shapely.Point(agent.position), _outline(self._table.block).buffer(radius)
        overlaps = bool(blocked.contains(centre))
        if overlaps:
            agent.position = shapely.shortest_line(blocked.exterior, centre).coords[0]
        self._table.space.reindex_shapes_for_body(agent)
        return overlaps

    def advance(self, action: np.ndarray) -> bool:
        self._taken.append(action)
        pose, target = self._table.step(action)[0]["state"][2:5], self._table.goal_pose
        turned = abs(angle_between(pose[2], target[2])) < PLACED_ANGLE
        return turned and bool(np.linalg.norm(pose[:2] - target[:2]) < PLACED_DISTANCE)

    def draw(self) -> np.ndarray:
        """The simulator's own pixels, without the transposed copy that takes most of its time."""
        canvas = self._floor.copy()
        self._table.space.debug_draw(DrawOptions(canvas))
        pixels = np.frombuffer(pygame.image.tobytes(canvas, "RGBX"), np.uint8).reshape(ARENA, ARENA, 4)
        return cv2.cvtColor(cv2.resize(pixels, (self._table.render_size,) * 2), cv2.COLOR_RGBA2RGB)

    def state(self) -> np.ndarray:
        return self._table._get_obs()

    def error(self, state: np.ndarray, goal_state: np.ndarray) -> float:
        """Of the agent's and the block's positions together, in pixels."""
        return float(np.linalg.norm(state[:4] - goal_state[:4]))

    def reached(self, state: np.ndarray, goal_state: np.ndarray) -> bool:
        turned = abs(angle_between(state[4], goal_state[4])) < SUCCESS_ANGLE
        return turned and self.error(state, goal_state) < SUCCESS_DISTANCE

    def subsets(self, window: Window) -> list[str]:
        moves = np.linalg.norm(window.goal.state[2:4] - window.start.state[2:4]) > SUCCESS_DISTANCE
        return ["block moves over 20 px"] if moves else []

    def expert_action(self, rng: np.random.Generator) -> np.ndarray:
        state = self.state()
        aim = _pusher(self._shape).move(state[:2], state[2:5], self._table.goal_pose)
        return aim / self._table.action_scale + rng.normal(0, EXPERT_NOISE, 2)

    def vary_target(self, rng: np.random.Generator) -> None:
        self._table.goal_pose = rng.uniform(*TARGETS)

    def detour(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Heads for random points around the block. A model that sees only the expert walks through it."""
        block = self._table.block
        while True:
            point = block.local_to_world(block.center_of_gravity) + rng.normal(0, DETOUR_SPREAD, 2)
            way = np.clip(point, *WALLS) - np.array(self._table.agent.position)
            heading = way / np.linalg.norm(way) * rng.uniform(*DETOUR_SPEEDS)
            noise = rng.uniform(*DETOUR_NOISE)
            for _ in range(rng.integers(*DETOUR_LEG)):
                yield heading + rng.normal(0, noise, 2)

    def shifted_factors(self, shift: str, severity: float) -> dict[str, float]:
        require_choice("factor shift", shift, ["larger_agent"])
        require_between(0, MOST_SEVERITY, **{f"The severity of {shift}": severity})
        return {"radius": RADIUS + severity * (LARGER_RADIUS - RADIUS)}

    def __getstate__(self) -> dict[str, Any]:
        # Neither the physics nor a pygame surface pickles, so a copy replays the episode.
        return {name: value for name, value in vars(self).items() if name not in ("_table", "_floor")}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self._build()
        self.restore(saved["_origin"])
        for action in saved["_taken"]:
            self.advance(action)


def _outline(block: Any) -> Any:
    parts = [[block.local_to_world(corner) for corner in part.get_vertices()] for part in block.shapes]
    return shapely.union_all([shapely.Polygon(part).buffer(1e-3, join_style="mitre") for part in parts])


def set_up(table: PushTEnv, shape: str) -> None:
    """A new physics world, without the two frames that reset draws."""
    table.variation_space["block"]["shape"].set_value(table.shapes.index(shape))
    table._setup()


@cache
def _pusher(shape: str) -> Pusher:
    table = PushTEnv()
    set_up(table, shape)
    block = table.block
    block.angle = 0
    block.position = (0, 0)
    gyration = (block.moment / block.mass) ** 0.5
    return Pusher(_outline(block), np.array(block.center_of_gravity), gyration, RADIUS, ARENA)
