"""Fills docs/results/grid/ with the success of three arms on every task under every shift, a cell at a time.

`adapt` runs only under a shift that costs `best` over 15 points.
A cell that is there is not run again unless its agent has changed, so the command resumes.
Several copies of it can run at once on different cells.

Usage: python tools/grid.py [--tasks cube scene] [--shifts clean blur] [--arms best] [--device cuda]
"""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from filelock import FileLock

from tempo_agents import TempoAgent
from tempo_agents.experiments.arms import describe_arm
from tempo_agents.experiments.conditions import Condition, label_of
from tempo_agents.experiments.online import learn_online
from tempo_agents.experiments.rollouts import roll_out
from tempo_agents.experiments.seen import seen_shifts
from tempo_agents.planning import Settings
from tempo_agents.pretrained.names import BEST, NAMES
from tempo_datasets.errors import require_choice
from tempo_datasets.files import atomic, digest
from tempo_datasets.home import cache_folder
from tempo_envs.batch import EnvBatch
from tempo_envs.registry import resolve

FOLDER = Path(__file__).parent.parent / "docs/results/grid"
TASKS = (*(name.split("/")[1] for name in BEST if name.replace("best", "lewm") in NAMES), "tworoom-crossroom")
WITH_EVERY_SHIFT = ("tworoom", "pusht", "reacher", "pointmazelarge", "cube")
ARMS: dict[str, tuple[str, dict[str, Any]]] = {
    "best": ("best", {"stay": False}),
    "adapt": ("best", {"stay": False, "adapt": True}),
    "TEMPO": ("lewm", {"preset": "fast"}),
}
CLEAN, AT_ONCE, ADAPT_ROUNDS, TOLERATED = "clean", 25, 2, 15
# Windows that no choice has been made on.
FIRST_WINDOWS = dict.fromkeys(TASKS, 1000) | dict.fromkeys(("pusht", "pointmazelarge", "antumaze"), 2000)
FIRST_WINDOWS |= dict.fromkeys(("cube", "scene"), 3000)


def cells_of(name: str) -> Iterator[tuple[str, str]]:
    """A task's shifts, each with the arms that run under it."""
    task = resolve(name).task
    shifts = task.shifts if name in WITH_EVERY_SHIFT else task.usual_shifts[: 2 if "-" in name else None]
    for arm in ARMS:
        yield from ((shift, arm) for shift in (CLEAN, *shifts) if (shift, arm) != (CLEAN, "adapt"))


def agent_of(name: str, arm: str, device: str = "cpu") -> TempoAgent:
    family, settings = ARMS[arm]
    return TempoAgent.from_pretrained(f"{family}/{name.partition('-')[0]}", device=device, **settings)


def key_of(agent: TempoAgent) -> str:
    """Its weights and settings, which a stale cell does not match."""
    about = describe_arm(agent)
    settings = {name: one for name, one in about["settings"].items() if one != getattr(Settings, name)}
    return digest([settings, *filter(None, (about[name] for name in about if name.endswith("sha256")))])[:12]


def run_cell(name: str, shift: str, agent: TempoAgent, windows: int) -> dict[str, Any]:
    scenario = resolve(name)
    keywords = {
        "shift": None if shift == CLEAN else shift,
        "goal_offset": None if scenario.variant else scenario.task.far_offset,
        "render_quality": "light" if scenario.task.slow_frames else "default",
        "frame_stride": agent.env_kwargs["frame_stride"],
        "image_size": 224,
        "skip_solved": True,
    }
    condition = Condition.of(name, keywords)
    if agent.settings.adapt:
        learn_online(
            agent, condition.env_id, rounds=ADAPT_ROUNDS, metric=False, prior=False, **condition.keywords
        )
    batches = np.split(np.arange(windows) + FIRST_WINDOWS[name], range(AT_ONCE, windows, AT_ONCE))
    with EnvBatch(condition.env_id, **condition.keywords) as envs:
        solved = [one["success"] for batch in batches for one in roll_out(agent, envs, batch.tolist())]
    return {
        "condition": label_of({**condition.settings, "shift": None}),
        "model": agent.name,
        "device": agent.device.type,
        "first_window": FIRST_WINDOWS[name],
        "windows": windows,
        "success": round(100 * np.mean(solved), 1),
        "seen": " ".join(seen_shifts(describe_arm(agent), condition.settings)),
        "adapted_by": " ".join(describe_arm(agent)["adapted_by"]),
        "solved": "".join("y" if one else "n" for one in solved),  # window by window, for paired differences
    }


def read_cells(path: Path) -> dict[tuple[str, str], dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {(row["shift"], row["arm"]): row for row in csv.DictReader(lines)}


def needs_adapting(cells: dict[tuple[str, str], dict[str, Any]], shift: str) -> bool:
    clean, shifted = (cells.get((one, "best")) for one in (CLEAN, shift))
    return not (clean and shifted) or float(clean["success"]) - float(shifted["success"]) > TOLERATED


def keep(path: Path, row: dict[str, Any]) -> None:
    with FileLock(cache_folder("claims") / digest(str(path.resolve()))):
        cells = {**read_cells(path), (row["shift"], row["arm"]): row}
        with atomic(path, overwrite=True) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(row), lineterminator="\n")
            writer.writeheader()
            writer.writerows(
                cells[shift, arm]
                for shift, arm in cells_of(path.stem)
                if (shift, arm) in cells and (arm != "adapt" or needs_adapting(cells, shift))
            )


def fill(
    tasks: tuple[str, ...] = TASKS,
    shifts: tuple[str, ...] = (),
    arms: tuple[str, ...] = tuple(ARMS),
    windows: int = 100,
    out: Path = FOLDER,
    device: str = "cpu",
) -> None:
    """Run the cells that are missing or stale, of all shifts unless some are named."""
    for kind, given, known in [("task", tasks, TASKS), ("arm", arms, ARMS)]:
        for one in given:
            require_choice(kind, one, known)
    for shift in shifts:
        require_choice("shift", shift, dict.fromkeys(one for name in tasks for one, _ in cells_of(name)))
    for name in tasks:
        for shift, arm in cells_of(name):
            if arm not in arms or shift not in (shifts or [shift]):
                continue
            cells = read_cells(path := out / f"{name}.csv")
            if arm == "adapt" and not needs_adapting(cells, shift):
                continue
            key, known = key_of(agent := agent_of(name, arm, device)), cells.get((shift, arm), {})
            wanted = {"agent": key, "first_window": str(FIRST_WINDOWS[name]), "windows": str(windows)}
            if not wanted.items() <= known.items():
                row = {"shift": shift, "arm": arm, "agent": key, **run_cell(name, shift, agent, windows)}
                keep(path, row)
                print(name, shift, arm, row["success"], flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tyro.cli(fill)
