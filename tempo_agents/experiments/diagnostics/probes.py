"""What recorded episodes alone can tell of F_phi and of the predictor. No simulator is needed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

from tempo_agents.agent import TempoAgent
from tempo_agents.making.episodes import Encoded
from tempo_agents.metric import Track
from tempo_agents.metric.protocol import distance, is_euclidean
from tempo_agents.world_models.protocol import FrozenModel
from tempo_agents.world_models.verdict import explained
from tempo_datasets.errors import InputError
from tempo_datasets.windows import draw_starts

PAIRS, CLIPS, CHUNK, ANCHORS = 24_000, 256, 1000, 32
QUARTILES = (25, 50, 75)
Figures = dict[str, Any]


class _Rows:
    """Tracks laid end to end, with their images under the metric's map.

    A metric that is not a map stands in with each latent's distances to a few others.
    """

    @torch.no_grad()
    def __init__(self, agent: TempoAgent, tracks: Sequence[Track]) -> None:
        self.latents, self.stride = torch.cat([one.latents for one in tracks]), tracks[0].stride
        self._metric, self._device = agent.metric, agent.device
        anchors = self.latents[:: -(-len(self.latents) // ANCHORS)].to(agent.device)

        def mapped(rows: Tensor) -> Tensor:
            return (
                agent.metric(rows)
                if is_euclidean(agent.metric)
                else distance(agent.metric, rows[:, None], anchors)
            )

        self.mapped = torch.cat([mapped(one.to(agent.device)).cpu() for one in self.latents.split(CHUNK)])
        self.lengths = np.array([len(one.latents) for one in tracks])
        self.firsts = self.lengths.cumsum() - self.lengths

    @torch.no_grad()
    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if is_euclidean(self._metric):
            return _apart(self.mapped, first, second)
        return _apart(
            self.latents,
            first,
            second,
            lambda *ends: distance(self._metric, *(one.to(self._device) for one in ends)).cpu(),
        )

    def pairs(self, gaps: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        episodes, rows = draw_starts(self.lengths, gaps, rng)
        return self.firsts[episodes] + rows, self.firsts[episodes] + rows + gaps


def clock_probe(agent: TempoAgent, tracks: Sequence[Track]) -> Figures:
    """Table 10. A map that had learned the frame index would put like indices of two episodes together."""
    if len(tracks) < 2:
        raise InputError("The clock probe compares episodes, so it needs at least two.")
    rows, rng = _Rows(agent, tracks), np.random.default_rng(0)
    one = rng.integers(len(tracks), size=PAIRS)
    other = (one + rng.integers(1, len(tracks), size=PAIRS)) % len(tracks)
    index = rng.integers(np.minimum(rows.lengths[one], rows.lengths[other]))
    across = rows.distances(rows.firsts[one] + index, rows.firsts[other] + index)
    along = rows.distances(*rows.pairs(np.full(PAIRS, agent.metric.kappa // rows.stride), rng))
    indices = torch.cat([torch.arange(length) for length in rows.lengths]).float()
    learns = torch.from_numpy(np.repeat(np.arange(len(tracks)) % 2 == 0, rows.lengths))
    edges = np.linspace(0, np.quantile([across, along], 0.995), 41)
    return {
        "same_index": float(np.median(across)),
        "same_episode": float(np.median(along)),
        "index_from_map": explained(rows.mapped, indices[:, None], learns).item(),
        "index_from_latent": explained(rows.latents, indices[:, None], learns).item(),
        "edges": edges.tolist(),
        "counts": [np.histogram(distances, edges)[0].tolist() for distances in (across, along)],
    }


def step_probe(agent: TempoAgent, tracks: Sequence[Track]) -> Figures:
    """Table 11, and the same for the latent distance. Both distances are 1 at about kappa steps."""
    rows, metric, rng = _Rows(agent, tracks), agent.metric, np.random.default_rng(0)
    gaps = rng.integers(1, min(metric.max_gap // rows.stride + 1, rows.lengths.max()), size=PAIRS)
    pairs, steps = rows.pairs(gaps, rng), gaps * rows.stride
    temporal, latent = rows.distances(*pairs), _apart(rows.latents, *pairs) / metric.displacement.item()
    seen = np.unique(steps)
    return {
        "episodes": len(tracks),
        "rho": rank_correlation(temporal, steps),
        "latent_rho": rank_correlation(latent, steps),
        "error": float(np.abs(temporal - steps / metric.kappa).mean()),
        "steps": seen.tolist(),
        "quartiles": {
            name: [np.percentile(distances[steps == one], QUARTILES).tolist() for one in seen]
            for name, distances in (("temporal", temporal), ("latent", latent))
        },
    }


def horizon_probe(agent: TempoAgent, episodes: Encoded) -> Figures:
    """The median open-loop error over two plans, or as far as the episodes go, in units of dbar."""
    model, (tracks, actions) = FrozenModel(agent.world_model, agent.device), episodes
    context, block = model.model.context_length, model.model.action_block
    lengths = np.array([len(one.latents) for one in tracks])
    ahead = min(2 * agent.settings.horizon, lengths.max() - context)
    if tracks[0].stride != block or ahead < 1:
        raise InputError(
            f"The predictor's error needs episodes of {context + 1} frames or more, {block} steps apart."
        )
    span = context + ahead
    starts = np.transpose(draw_starts(lengths, np.full(CLIPS, span - 1), np.random.default_rng(0))).tolist()
    real = torch.stack([tracks[one].latents[row : row + span] for one, row in starts]).to(agent.device)
    moves = np.stack([actions[one][row * block :][: (span - 1) * block] for one, row in starts])
    blocks = torch.from_numpy(moves).reshape(CLIPS, span - 1, -1).to(agent.device)
    path = model.rollout(real[:, :context], blocks[:, : context - 1], blocks[:, None, context - 1 :])[:, 0]
    errors = {
        name: ((guess - real[:, context:]).norm(dim=-1).median(0).values / agent.metric.displacement).tolist()
        for name, guess in (("predictor", path), ("standing_still", real[:, context - 1, None]))
    }
    return {
        "steps": [block * (one + 1) for one in range(ahead)],
        "plan_steps": agent.settings.horizon * block,
        **errors,
    }


def rank_correlation(first: Any, second: Any) -> float | None:
    """Spearman's, with average ranks. None if either never varies."""
    return float(spearmanr(first, second).statistic) if min(np.ptp(first), np.ptp(second)) > 0 else None


def _apart(
    table: Tensor,
    first: np.ndarray,
    second: np.ndarray,
    measure: Callable[[Tensor, Tensor], Tensor] = lambda one, other: (one - other).norm(dim=1),
) -> np.ndarray:
    parts = zip(*(torch.from_numpy(rows).split(CHUNK) for rows in (first, second)), strict=True)
    return torch.cat([measure(table[one], table[other]) for one, other in parts]).numpy()
