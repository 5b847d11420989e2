"""Gives agents the fingerprint and the radii of `reached` that `tempo fit` records, and changes no weights.

It records the first episodes of each agent's training data again. Usage: python tools/calibrate.py NAME...
"""

import json
import sys
import tempfile
from dataclasses import fields, replace
from pathlib import Path

from tempo_agents import TempoAgent
from tempo_agents.pretrained.judging import with_calibration
from tempo_agents.pretrained.names import locate
from tempo_agents.world_models.checkpoints import CONFIG
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import open_dataset
from tempo_datasets.files import digest, write_json
from tempo_envs.collection import Collection, collect
from tempo_envs.registry import resolve

EPISODES, SLOW_EPISODES = 300, 40
KEYS = ("fingerprint", "goal_radius", "picture_radius")


def calibrate(name: str, work: Path) -> None:
    agent = TempoAgent.from_pretrained(name, device="cpu")
    task, record = agent.provenance["task"], agent.provenance["train"]["data"]
    settings = Collection(**{one.name: record[one.name] for one in fields(Collection) if one.name in record})
    settings = replace(settings, episodes=SLOW_EPISODES if resolve(task).task.slow_frames else EPISODES)
    if not (file := work / f"{digest([task, vars(settings)])}.h5").exists():
        collect(task, file, settings, workers=1)
    agent.provenance.pop("fingerprint", None)
    found = with_calibration(agent.parts, FrozenModel(agent.world_model, agent.device), open_dataset(file))
    config = json.loads((path := locate(name, "compact") / CONFIG).read_bytes())
    config["provenance"] |= {key: found.provenance[key] for key in KEYS}
    write_json(path, config)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for agent in sys.argv[1:]:
            calibrate(agent, Path(folder))
