"""Plots success against the episodes practised, from the records in docs/results/practice/."""

import json
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"

if __name__ == "__main__":
    axes = (figure := Figure((6, 3.2), layout="constrained")).subplots()
    for path in sorted((DOCS / "results/practice").glob("*.json")):
        record = json.loads(path.read_bytes())
        kept = {one["episodes"]: one["success"] for one in record["rounds"] if one["kept"]}
        axes.plot(list(kept), list(kept.values()), "o-", label=f"{path.stem}, {record['checked']} episodes")
    axes.set(xlabel="episodes practised", ylabel="success % in the check", ylim=(0, 100))
    axes.legend(loc="lower right")
    figure.savefig(DOCS / "media/practice.png", dpi=110)
