"""The paper's tables. `paper.csv` has a line for each of their figures, with what it was measured on."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tempo_datasets.errors import require_choice

TITLES = {
    "table1": "Table 1: five tasks, one to three plans from the goal",
    "table2": "Table 2: more complex tasks",
    "table3": "Table 3: unseen configurations",
    "table5": "Table 5: the blend against F_phi alone",
    "table6": "Table 6: pixel corruptions",
    "table7": "Table 7: pixel corruptions on the more complex tasks",
    "table8": "Table 8: factor shifts",
    "table9": "Table 9: RoboCasa",
    "table10": "Table 10: F_phi is not a clock",
    "table11": "Table 11: F_phi on held-out episodes",
    "table12": "Table 12: what the latent distance ranks",
    "table13": "Table 13: which plans each cost ranks first",
    "figure6": "Figure 6: success over time under pixel corruptions",
    "crosswall": "Appendix G: the cross-wall diagnostic",
}
ALONE = "F_phi alone"
PROBES = {
    "clock.same_index": "same index, other episode",
    "clock.same_episode": "25 steps, same episode",
    "clock.index_from_map": "R² from F_phi",
    "clock.index_from_latent": "R² from z",
    "steps.train.rho": "train: rho",
    "steps.train.error": "train: error",
    "steps.held_out.rho": "held out: rho",
    "steps.held_out.error": "held out: error",
    "ranking.success": "success %",
    "ranking.realised_rho": "rho(latent, realised)",
    "ranking.latent_rho": "rho(latent, success)",
    "ranking.temporal_rho": "rho(TEMPO, success)",
    "ranking.latent_top": "top 5 %: latent",
    "ranking.temporal_top": "top 5 %: TEMPO",
    "ranking.best_top": "best five %",
}
EPISODES = {  # table 4
    "tworoom": 10_000,
    "pusht": 18_685,
    "reacher": 10_000,
    "cube": 10_000,
    "scene": 10_000,
    "pushobj": 20_000,
    "wall": 1920,
    "wallrandom": 10_240,
    "pointmazemedium": 2700,
    "pointmazelarge": 2700,
    "antumaze": 6467,
    "robocasapickplace": 1935,
    "robocasanav": 1789,
}


class Line(NamedTuple):
    table: str
    objective: str
    trained_on: str  # blank for the task itself; such a model has batches of mixed layouts
    epochs: str  # blank for the usual 10
    row: str
    column: str
    task: str  # with its variant and its shift
    reach: str  # the goal's offset, or the budget where the variant draws its own goals
    measure: str  # an arm, or a key of PROBES
    value: str
    error: str

    @property
    def plain_task(self) -> str:
        return self.task.split("-")[0]


def lines_of(tables: Sequence[str]) -> list[Line]:
    for table in tables:
        require_choice("table", table, [*TITLES, "all"])
    _, *rows = csv.reader(Path(__file__).with_suffix(".csv").read_text(encoding="utf-8").splitlines())
    lines = [Line(*row) for row in rows]
    lines += [line._replace(table="figure6") for line in lines if line.table == "table6"]
    return [line for table in TITLES if {table, "all"} & set(tables) for line in lines if line.table == table]
