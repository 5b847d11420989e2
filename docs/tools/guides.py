"""Gives a shipped agent the guide that `tempo fit` would build from a data set, and changes nothing else.

Usage: python docs/tools/guides.py DATASET NAME [NAME ...]
"""

import sys
from dataclasses import replace

from tempo_agents import TempoAgent
from tempo_agents.pretrained.names import WEIGHTS

if __name__ == "__main__":
    for name in sys.argv[2:]:
        agent = TempoAgent.from_pretrained(name)
        fitted = TempoAgent.fit(agent.world_model, sys.argv[1], steps=0)
        record = {"data": fitted.provenance["fit"]["data"], "episodes": fitted.provenance["fit"]["episodes"]}
        parts = replace(
            agent.parts, guide=fitted.parts.guide, provenance={**agent.provenance, "guide": record}
        )
        TempoAgent(parts, agent.settings, agent.device).save_pretrained(WEIGHTS / name, overwrite=True)
        print(name, type(parts.guide).__name__)
