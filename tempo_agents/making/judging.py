"""The steps of a fit that need frames: the sensors, the decoder, the radii and the held-out verdict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

from tempo_agents.adaptation.registration import SIDE, Scenery
from tempo_agents.making.episodes import Simulated, episodes_of
from tempo_agents.metric import Track
from tempo_agents.metric.arrival import picture_radius_of, radius_of
from tempo_agents.metric.protocol import distance
from tempo_agents.parts import Parts, Position, Radii, Sensing
from tempo_agents.world_models.decoder import fit_decoder, side_for
from tempo_agents.world_models.protocol import FrozenModel
from tempo_agents.world_models.verdict import Sample, frames_for, judge_model
from tempo_datasets import Dataset
from tempo_datasets.fingerprint import fingerprint_of, sample_frames
from tempo_datasets.frames import resize
from tempo_datasets.sensors import Sensors
from tempo_datasets.views import range_of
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


def sensing_of(source: Dataset | Simulated, trained_on: Mapping[str, Any]) -> Sensing:
    """What an agent that is fitted on these episodes is to be shown."""
    quality = trained_on.get("render_quality", "default")
    if isinstance(source, Simulated):
        return Sensing(render_quality=quality)
    record = source.record
    tiles = Sensors(**record["sensors"]) if "sensors" in record else None
    frames = sample_frames(source, SIDE * (tiles.across if tiles else 1))
    views = zip(tiles.pictures(frames).values(), tiles.cameras.values(), strict=True) if tiles else None
    scenery = [
        {"shape": list(shape[:2]), **fingerprint_of(pictures), **Scenery.record_of(pictures, shape)}
        for pictures, shape in views or [(frames, source.frame_shape)]
    ]
    position = _position(source, record["targets_of"]) if "targets_of" in record else None
    return Sensing(record.get("camera"), tiles, position, scenery, source.fps, quality)


def _position(data: Dataset, name: str) -> Position:
    if "position" in data.record:  # an agent's own episodes, which are stored as offsets
        return Position(**data.record["position"])
    train = data.indices("train")
    moves = np.concatenate([np.diff(one.astype(float), axis=0) for one in data.column(name, train)])
    offsets = data.actions(train).astype(float)
    follows = (moves.reshape(offsets.shape) * offsets).sum(0) / np.maximum(np.square(offsets).sum(0), 1e-12)
    return Position(name, range_of(data, name), follows.clip(0, 1).tolist())


def judged(parts: Parts, model: FrozenModel, source: Dataset | Simulated) -> Parts:
    """`parts`, with the radii of `reached` and the verdict, if any episode is held out."""
    held_out, radii = _sample(parts, model, source, "eval", 1), None
    if tracks := [
        Track(latents, one.frame_stride) for one, latents in zip(*held_out, strict=True) if len(latents) > 1
    ]:
        frames = [one.frames for one in held_out.episodes]
        radii = Radii(
            radius_of(tracks, model.model.action_block), picture_radius_of(frames, parts.sensors.across)
        )
    if verdict := judge_model(model, held_out):
        verdict["unit_spread"] = "objective" in parts.provenance.get("train", {})
        verdict |= _rank_correlation(parts, held_out, model.device)
        if decoder := parts.decoder:
            verdict["decoder_error"] = decoder.relative_error(*_pictures(held_out, len(decoder.mean_frame)))
    return replace(parts, radii=radii, provenance={**parts.provenance, "verdict": verdict})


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
    found = distance(parts.metric.to(device), latents[rows], latents[rows + gaps]).cpu().numpy()
    return {"rank_correlation": float(spearmanr(found, gaps).statistic) if np.ptp(found) else None}
