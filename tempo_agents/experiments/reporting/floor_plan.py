"""What an agent thinks, drawn over the floor. The states that this takes serve the picture alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from matplotlib import rc_context
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from torch import Tensor

from tempo_agents.agent import TempoAgent
from tempo_agents.metric.protocol import distance
from tempo_agents.subgoals.graph import LandmarkGraph
from tempo_agents.subgoals.routes import DOORSTEPS
from tempo_envs.simulator import Snapshot
from tempo_envs.task import Task

SIDE, GOAL_PLACE = 224, (0.63, 0.55)
FAINTEST = 30  # the least change in a pixel, summed over its colours, that shows the moving thing


@dataclass(frozen=True)
class FloorPlan:
    agent: TempoAgent
    graph: LandmarkGraph
    scenery: np.ndarray
    places: np.ndarray  # (N, 2) pixels, x and y
    latents: Tensor

    @classmethod
    def of(cls, agent: object, task: Task) -> Self | None:
        """None unless the agent follows a graph and the task has a floor plan."""
        if not (isinstance(agent, TempoAgent) and agent.settings.route):
            return None
        if not isinstance(graph := agent.parts.guide, LandmarkGraph):
            return None
        quality = agent.env_kwargs.get("render_quality", "default")
        with task.make_simulator(image_size=SIDE, render_quality=quality) as simulator:
            if (states := simulator.floor_plan()) is None:
                return None
            starts = (Snapshot(0, np.zeros(0), state) for state in states)
            frames = np.stack([simulator.reset(options={"start": start})[0] for start in starts])
        scenery = np.median(frames[:: len(frames) // 20 + 1], axis=0).astype(np.uint8)
        places = [_place(frame, scenery) for frame in frames]
        seen = [place is not None for place in places]
        unadapted = agent.with_settings(adapt=False)  # these frames are not shifted
        found = np.array([place for place in places if place is not None])
        return cls(agent, graph, scenery, found, unadapted.encode(frames[seen]))

    def landmark_places(self) -> np.ndarray:
        """Where each landmark lies, as a share of the frame's side."""
        return self.places[torch.cdist(self.graph.landmarks, self.latents.cpu()).argmin(1)] / SIDE

    @torch.no_grad()
    @rc_context({"text.parse_math": False})
    def write_distances(self, path: Path) -> None:
        """To a goal right of the middle."""
        metric, goal = self.agent.metric, int(np.square(self.places / SIDE - GOAL_PLACE).sum(1).argmin())
        target = self.latents[goal]
        along = self.graph.ways_to(self.graph.around(target, DOORSTEPS))[0][self.graph.cells(self.latents)]
        panels = {
            "latent distance": (self.latents - target).norm(dim=1).cpu().numpy(),
            "TEMPO's distance, in steps": metric.kappa * distance(metric, self.latents, target).cpu().numpy(),
            "along the route (ours), in steps": along,
        }
        figure = Figure(figsize=(11, 3.6), layout="constrained")
        spacing = np.median(KDTree(self.places).query(self.places, 2)[0][:, 1])
        for axes, (title, values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            axes.imshow(self.scenery.mean(2), cmap="gray", vmin=0, vmax=255)
            most = np.quantile(values[np.isfinite(values)], 0.97)
            (x, y), side = self.places.T, 0.9 * spacing
            dots = axes.scatter(x, y, s=side**2, c=values, marker="s", lw=0, vmin=0, vmax=most)
            axes.scatter(x[goal], y[goal], s=220, c="red", marker="*", edgecolors="white")
            axes.set(title=title, xticks=[], yticks=[])
            figure.colorbar(dots, extend="max", shrink=0.85)
        figure.suptitle(f"How far the star is, to {self.agent.name} ({self.agent.size})", fontsize=10)
        figure.savefig(path, dpi=100)


def _place(frame: np.ndarray, scenery: np.ndarray) -> np.ndarray | None:
    change = np.abs(frame.astype(np.int16) - scenery).sum(2)
    return np.argwhere(change > change.max() / 2).mean(0)[::-1] if change.max() > FAINTEST else None
