"""The last steps of a fit, which need frames: the decoder, the calibration, and the held-out verdict."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

from tempo_agents.inputs import Inputs
from tempo_agents.metric import Track
from tempo_agents.metric.arrival import picture_radius_of, radius_of
from tempo_agents.metric.protocol import distance
from tempo_agents.pretrained.episodes import Simulated, episodes_of
from tempo_agents.pretrained.parts import Parts
from tempo_agents.world_models.decoder import fit_decoder, side_for
from tempo_agents.world_models.protocol import FrozenModel
from tempo_agents.world_models.verdict import Sample, frames_for, judge_model
from tempo_datasets import Dataset
from tempo_datasets.fingerprint import fingerprint_of
from tempo_datasets.frames import resize
from tempo_datasets.windows import draw_starts

DECODER_SHARE = 5  # times as many frames as the verdict has
PAIRS = 2000


def with_decoder(
    parts: Parts, model: FrozenModel, source: Dataset | Simulated, steps: int, seed: int
) -> Parts:
    """`parts`, with a decoder that is fitted to train episodes."""
    sample = _sample(parts, model, source, "train", DECODER_SHARE)
    decoder = fit_decoder(*_pictures(sample, side_for(model.image_size)), steps, seed, model.device)
    record = {"data": source.describe(), "steps": steps, "seed": seed}
    return replace(parts, decoder=decoder, provenance={**parts.provenance, "decoder": record})


def with_calibration(parts: Parts, model: FrozenModel, source: Dataset | Simulated) -> Parts:
    """`parts`, with the fingerprint of its frames, and the radii of `reached` if episodes are held out."""
    if isinstance(source, Simulated):
        return parts
    found: dict[str, Any] = {"fingerprint": parts.provenance.get("fingerprint") or fingerprint_of(source)}
    held_out = _sample(parts, model, source, "eval", 1)
    if tracks := [
        Track(latents, one.frame_stride) for one, latents in zip(*held_out, strict=True) if len(latents) > 1
    ]:
        found["goal_radius"] = radius_of(tracks, model.model.action_block)
        frames = [one.frames for one in held_out.episodes]
        found["picture_radius"] = picture_radius_of(frames, Inputs(parts.provenance).tiles)
    return replace(parts, provenance={**parts.provenance, **found})


def judge(parts: Parts, model: FrozenModel, source: Dataset | Simulated) -> dict[str, Any]:
    """The held-out figures of an agent's model, its distance and its decoder."""
    held_out = _sample(parts, model, source, "eval", 1)
    if verdict := judge_model(model, held_out):
        verdict["unit_spread"] = "objective" in parts.provenance.get("train", {})
        verdict |= _rank_correlation(parts, held_out, model.device)
        if decoder := parts.decoder:
            verdict["decoder_error"] = decoder.relative_error(*_pictures(held_out, len(decoder.mean_frame)))
    return verdict


def _sample(parts: Parts, model: FrozenModel, source: Dataset | Simulated, split: str, share: int) -> Sample:
    frames = share * frames_for(model)
    frames = min(frames, parts.provenance["fit"].get("frames") or frames)
    if isinstance(source, Simulated):
        return Sample.of(model, source.read(frames, 0, split))
    return Sample.read(model, source, episodes_of(source, split), frames)


def _pictures(sample: Sample, side: int) -> tuple[Tensor, Tensor]:
    frames = np.concatenate([resize(episode.frames, side) for episode in sample.episodes])
    return torch.cat(list(sample.latents)), torch.from_numpy(frames)


@torch.no_grad()
def _rank_correlation(parts: Parts, sample: Sample, device: torch.device) -> dict[str, float | None]:
    lengths, rng = np.array([len(one) for one in sample.latents]), np.random.default_rng(0)
    if (most := min(parts.metric.max_gap // sample.episodes[0].frame_stride, lengths.max() - 1)) < 2:
        return {}
    gaps, latents = rng.integers(1, most + 1, size=PAIRS), torch.cat(list(sample.latents)).to(device)
    episodes, rows = draw_starts(lengths, gaps, rng)
    rows = rows + (lengths.cumsum() - lengths)[episodes]
    found = distance(parts.metric, latents[rows], latents[rows + gaps]).cpu().numpy()
    return {"rank_correlation": float(spearmanr(found, gaps).statistic) if np.ptp(found) else None}
