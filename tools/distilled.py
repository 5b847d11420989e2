"""Ships the world model of an agent from `tempo distil`, for its task's best/ name to load.

Usage: python tools/distilled.py runs/pusht-distilled
"""

import sys
from pathlib import Path

from tempo_agents.pretrained.names import DISTILLED
from tempo_agents.pretrained.storage import read_agent
from tempo_agents.world_models.checkpoints import MODEL_FOLDER, pack_world_model, write_folder
from tempo_datasets.files import atomic

if __name__ == "__main__":
    model, history, *_ = read_agent(Path(sys.argv[1]))
    record, tensors = pack_world_model(model)
    changes = {name: history[name] for name in ("task", "train", "verdict")}
    with atomic(DISTILLED / history["task"].lower(), overwrite=True, folder=MODEL_FOLDER) as draft:
        write_folder(draft, {"world_model": record, "provenance": changes}, tensors)
