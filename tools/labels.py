"""Writes into each shipped agent's record the conditions in which it does not beat the random floor."""

import csv
import json
from pathlib import Path

from tempo_agents.pretrained.best import BEST
from tempo_agents.pretrained.names import NAMES, WEIGHTS
from tempo_agents.world_models.checkpoints import CONFIG
from tempo_datasets.files import write_json

RESULTS = Path(__file__).parent.parent / "docs/results"


def at_the_floor(name: str) -> list[str]:
    best = next((one for one, chosen in BEST.items() if chosen.weights == name), None)
    # The lewm-idm agents are measured only with their best/ settings.
    folder, arm = ("best", (best, "best (ours)")) if "idm" in name else (name.split("/")[0], (name, "TEMPO"))
    rows = [
        row
        for path in sorted((RESULTS / folder).glob("*.csv"))
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines())
        if (row["model"], row["arm"]) == arm
    ]
    if not rows:
        raise SystemExit(f"{RESULTS} has no figures for {name}. Evaluate it, and keep the summary.csv there.")
    return sorted({row["condition"] for row in rows if float(row["vs_random_low"]) <= 0})


if __name__ == "__main__":
    for agent in NAMES:
        path = WEIGHTS / agent / CONFIG
        config = json.loads(path.read_bytes())
        config["provenance"].pop("at_the_floor", None)
        if conditions := at_the_floor(agent):
            config["provenance"]["at_the_floor"] = conditions
        write_json(path, config)
