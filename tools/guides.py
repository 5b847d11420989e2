"""Gives a shipped agent the guide that `tempo fit` would build from a data set.

If that takes it past the size limit, it keeps fewer of the expert's episodes for online learning.

Usage: python tools/guides.py DATASET NAME [NAME ...]
"""

import sys
from dataclasses import replace

from tempo_agents import TempoAgent
from tempo_agents.pretrained.names import WEIGHTS

MOST_BYTES = 2_500_000

if __name__ == "__main__":
    for name in sys.argv[2:]:
        agent = TempoAgent.from_pretrained(name)
        fitted = TempoAgent.fit(agent.world_model, sys.argv[1], steps=0)
        record = {"data": fitted.provenance["fit"]["data"], "episodes": fitted.provenance["fit"]["episodes"]}
        parts = replace(
            agent.parts, guide=fitted.parts.guide, provenance={**agent.provenance, "guide": record}
        )
        while True:
            TempoAgent(parts, agent.settings, agent.device).save_pretrained(WEIGHTS / name, overwrite=True)
            if sum(file.stat().st_size for file in (WEIGHTS / name).iterdir()) <= MOST_BYTES:
                break
            parts = replace(parts, expert=parts.expert[:-1])
        print(name, type(parts.guide).__name__, sum(len(track.latents) for track in parts.expert))
