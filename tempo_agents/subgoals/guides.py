"""What `route=True` steers by: a graph where landmarks are dense, and otherwise recorded episodes."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from tempo_agents.metric import Track
from tempo_agents.metric.components import WIDEST_LATENT
from tempo_agents.subgoals.graph import LandmarkGraph
from tempo_agents.subgoals.retrieval import Trails

Guide = LandmarkGraph | Trails
WIDEST_CELL = 0.15  # of the latent's usual change in kappa steps


def build_guide(tracks: Sequence[Track], block: int, scale: float, seed: int = 0) -> Guide | None:
    """None if the latents are too few or too wide. `scale` is their usual change in kappa steps."""
    if tracks[0].latents.shape[1] > WIDEST_LATENT:
        return None
    graph = LandmarkGraph.build(tracks, block, seed)
    return graph if graph.radius <= WIDEST_CELL * scale else Trails.build(tracks, seed)


def guide_from(saved: Mapping[str, Tensor]) -> Guide:
    return LandmarkGraph.from_tensors(saved) if "landmarks" in saved else Trails(saved)
