"""Gives a shipped agent the action prior that `tempo fit` would fit to a data set, and changes nothing else.

Usage: python tools/priors.py NAME DATASET [STEPS [FOLDER]]
"""

import sys
from dataclasses import replace

from tempo_agents import TempoAgent
from tempo_agents.pretrained.episodes import encode_some
from tempo_agents.pretrained.names import WEIGHTS
from tempo_agents.prior.hindsight import Hindsight
from tempo_agents.prior.training import fit_prior
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import open_dataset


def add_prior(name: str, dataset: str, steps: str = "6000", folder: str = "") -> None:
    agent, data = TempoAgent.from_pretrained(name, device="cpu"), open_dataset(dataset)
    model, stats = FrozenModel(agent.world_model, agent.device), agent.parts.actions
    tracks, actions = encode_some(model, data, agent.metric.kappa, 0, None)
    standardised = [(one - stats.mean) / stats.std for one in actions]
    recorded = Hindsight.recorded(tracks, standardised, agent.world_model.action_block)
    record = {"data": data.describe(), "episodes": len(tracks), "steps": int(steps), "seed": 0}
    parts = replace(
        agent.parts,
        prior=fit_prior(recorded, int(steps), 0, agent.device),
        provenance={**agent.provenance, "prior": record},
    )
    TempoAgent(parts, agent.settings, agent.device).save_pretrained(folder or WEIGHTS / name, overwrite=True)


if __name__ == "__main__":
    add_prior(*sys.argv[1:])
