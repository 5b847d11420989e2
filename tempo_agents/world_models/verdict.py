"""A few held-out figures that say whether a trained model is worth planning with, and what to try if not."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tempo_agents.world_models.encoding import encode_each, encoded, within
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import Dataset, Episode

FRAMES, LARGE_MODEL_FRAMES, MOST_CLIPS = 2000, 300, 512
COLLAPSED_SPREAD = 0.05  # our objectives pull each latent axis to a spread of 1
LEAST_RANK_CORRELATION, MOST_DECODER_ERROR, RIDGE = 0.3, 0.5, 1e-3
Verdict = Mapping[str, Any]
ROUGH = " Its pictures are rough: raise `tempo fit --decoder-steps`, unless the latent leaves that much out."


class Sample(NamedTuple):
    """Some episodes, and each one's latents."""

    episodes: Sequence[Episode]
    latents: Sequence[Tensor]

    @classmethod
    def of(cls, model: FrozenModel, episodes: Iterable[Episode]) -> "Sample":
        kept = list(episodes)
        return cls(kept, [latents for _, latents in encode_each(model, kept, None)])

    @classmethod
    def read(cls, model: FrozenModel, data: Dataset, indices: np.ndarray, frames: int) -> "Sample":
        """About so many frames of those episodes, one block apart, through the cache of latents."""
        every = max(1, model.model.action_block // data.frame_stride)
        chosen = indices[
            within(data.lengths[indices] // every + 1, frames, np.random.default_rng(0))
        ].tolist()
        return cls(list(data.read(chosen, every)), list(encoded(model, data, chosen, every)))


def frames_for(model: FrozenModel) -> int:
    return LARGE_MODEL_FRAMES if model.is_large else FRAMES


def judge_model(model: FrozenModel, held_out: Sample) -> dict[str, Any]:
    """Empty if no episode is held out. States serve the probe alone, and nothing learns from them."""
    if not held_out.episodes:
        return {}
    latents = torch.cat(list(held_out.latents))
    return {
        "spread": latents[:, : model.core].std(0, correction=0).mean().item(),
        **_prediction(model, held_out),
        **_state_probe(held_out),
    }


def problems(verdict: Verdict) -> list[str]:
    """Each bad figure, with what to try."""
    found = []
    if verdict.get("spread", 1) < COLLAPSED_SPREAD and verdict.get("unit_spread"):
        found.append(
            f"The latent has collapsed: its spread is {verdict['spread']:.2g}, and should be near 1. "
            "Check that the frames differ, lower the learning rate, or raise `tempo train --sigreg-weight`."
        )
    if "prediction_error" in verdict and verdict["prediction_error"] >= verdict["still_error"]:
        found.append(
            "The model predicts no better than 'nothing moves'. Check that each action follows its frame, "
            "then train for longer, or on more episodes."
        )
    if "rank_correlation" in verdict and (verdict["rank_correlation"] or 0) < LEAST_RANK_CORRELATION:
        found.append(
            "The distance hardly tells near from far: "
            f"its rank correlation is {verdict['rank_correlation'] or 0:.2f}. "
            "Record episodes that travel further, raise `tempo fit --offline-steps`, "
            "or lower `tempo fit --kappa --max-gap`."
        )
    return found


def lines(verdict: Verdict) -> list[str]:
    """The figures in words, and then the problems."""
    if not verdict:
        return ["No verdict: it takes held-out episodes, and so a data set of at least 10."]
    said = [f"Held-out latent spread: {verdict['spread']:.2g}."]
    if "prediction_error" in verdict:
        said.append(
            f"Held-out prediction error over one block: {verdict['prediction_error']:.3g}, "
            f"against {verdict['still_error']:.3g} for 'nothing moves'."
        )
    if "state_r2" in verdict:
        each = " ".join("-" if one is None else f"{one:.2f}" for one in verdict["state_r2"])
        said.append(f"Share of each state value that a linear probe reads from the latent: {each}.")
    if verdict.get("rank_correlation") is not None:
        said.append(f"Rank correlation of the distance with the steps: {verdict['rank_correlation']:.2f}.")
    if (error := verdict.get("decoder_error")) is not None:
        rough = ROUGH * (error > MOST_DECODER_ERROR)
        said.append(f"Decoder's error on the pixels that move: {error:.2f} of the mean frame's.{rough}")
    return said + [f"Warning: {one}" for one in problems(verdict)]


def _prediction(model: FrozenModel, held_out: Sample) -> dict[str, float]:
    context, block = model.model.context_length, model.model.action_block
    usable = [
        (latents, torch.from_numpy(episode.actions).reshape(len(latents) - 1, -1))
        for episode, latents in zip(*held_out, strict=True)
        if len(latents) > context and episode.frame_stride == block and episode.actions.size
    ]
    if not (usable and model.can_plan):
        return {}
    clips = torch.cat([latents.unfold(0, context + 1, 1).mT for latents, _ in usable])
    moves = torch.cat([blocks.unfold(0, context, 1).mT for _, blocks in usable])
    clips, moves = (one[:: -(-len(one) // MOST_CLIPS)].to(model.device) for one in (clips, moves))
    predicted = model.rollout(clips[:, :-1], moves[:, :-1], moves[:, None, -1:])[:, 0, 0]
    guesses = {"prediction_error": predicted, "still_error": clips[:, -2]}
    return {name: (guess - clips[:, -1]).square().mean().item() for name, guess in guesses.items()}


def _state_probe(held_out: Sample) -> dict[str, Any]:
    states = [one.states for one in held_out.episodes if one.states is not None]
    if len(states) < 2:
        return {}
    learns = torch.cat([torch.full((len(one),), place % 2 == 0) for place, one in enumerate(states)])
    shares = explained(
        torch.cat(list(held_out.latents)), torch.from_numpy(np.concatenate(states)).float(), learns
    )
    return {"state_r2": [round(max(one, 0), 3) if np.isfinite(one) else None for one in shares.tolist()]}


def explained(features: Tensor, labels: Tensor, learns: Tensor) -> Tensor:
    """R squared of a ridge probe for each column of `labels`, on the rows that it did not learn from."""
    features, labels = features - features[learns].mean(0), labels - labels[learns].mean(0)
    left, lengths, right = torch.linalg.svd(features[learns], full_matrices=False)
    # Without the ridge, a wide latent fits any label.
    weights = (right.T * lengths / (lengths.square() + RIDGE * lengths[0].square())) @ (
        left.T @ labels[learns]
    )
    errors = (features[~learns] @ weights - labels[~learns]).square().mean(0)
    return 1 - errors / labels[~learns].var(0, correction=0)
