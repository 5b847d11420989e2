"""Gives an agent what `tempo fit` would fit beside its distance, and leaves its other weights as they are.

Usage: python tools/extras.py --name lewm/pusht --dataset runs/pusht.h5
"""

from dataclasses import replace
from pathlib import Path

import tyro

from tempo_agents import TempoAgent
from tempo_agents.pretrained.episodes import encode_some
from tempo_agents.pretrained.judging import judge, with_decoder
from tempo_agents.pretrained.names import locate
from tempo_agents.prior.hindsight import Hindsight
from tempo_agents.prior.training import fit_prior
from tempo_agents.world_models import verdict
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import open_dataset


def add_extras(
    name: str, dataset: Path, prior_steps: int = 6000, decoder_steps: int = 3000, out: Path | None = None
) -> None:
    """Fit the action prior and the decoder, each unless it has 0 steps, and record the verdict."""
    agent, data = TempoAgent.from_pretrained(name, device="cpu"), open_dataset(dataset)
    model, parts = FrozenModel(agent.world_model, agent.device), agent.parts
    if prior_steps:
        tracks, actions = encode_some(model, data, agent.metric.kappa, 0, None)
        standardised = [(one - parts.actions.mean) / parts.actions.std for one in actions]
        recorded = Hindsight.recorded(tracks, standardised, agent.world_model.action_block)
        parts = replace(parts, prior=fit_prior(recorded, prior_steps, 0, agent.device))
        parts.provenance["prior"] = {
            "data": data.describe(),
            "episodes": len(tracks),
            "steps": prior_steps,
            "seed": 0,
        }
    if decoder_steps:
        parts = with_decoder(parts, model, data, decoder_steps, 0)
    parts.provenance["verdict"] = judge(parts, model, data)
    print(name, *verdict.lines(parts.provenance["verdict"]), sep="\n")
    TempoAgent(parts, agent.settings, agent.device).save_pretrained(
        out or locate(name, "compact"), overwrite=True
    )


if __name__ == "__main__":
    tyro.cli(add_extras)
