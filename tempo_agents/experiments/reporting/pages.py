"""`report.html`: a page that works from disk, with no network. Whatever a user has named stays text."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from tempo_agents.experiments.failures import MEANINGS
from tempo_agents.experiments.recording import SIDE
from tempo_agents.experiments.reporting import severity
from tempo_agents.experiments.reporting.films import MOST_BYTES, Place
from tempo_agents.experiments.reporting.wording import terms_of, winners
from tempo_agents.experiments.results import Results
from tempo_agents.experiments.tables import without_empty_columns
from tempo_envs.task import AND

PAGE = "report.html"
_SHOWN = (PAGE, "*.png", "films/*.jpg")
COPIED = tuple(f"cells/*/{pattern}" for pattern in _SHOWN)  # what `copy_report` adds to a folder
_TEMPLATES = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
_REPLACED_FLAGS = (
    "--windows",
    "--first-window",
    "--out",
    "--overwrite",
    "--offset",
    "--shift",
    "--shifted-only",
    "--severity",
)


class Block(NamedTuple):
    """One section of a page. Its parts are shown in this order."""

    title: str
    table: Sequence[Sequence[str]] = ()  # the first row is the header
    picture: str = ""  # a path from the page
    text: str = ""
    items: Sequence[str] = ()
    links: Sequence[tuple[str, str]] = ()  # each a label and a path from the page
    terms: Mapping[str, str] = MappingProxyType({})  # each with its meaning


def copy_report(run: Path, folder: Path) -> str:
    """Put another run's page inside `folder`, so that a link to it survives a move. It gives the link."""
    for file in (file for pattern in _SHOWN for file in run.glob(pattern)):
        if not (copy := folder / "cells" / run.name / file.relative_to(run)).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(file, copy)  # a reproduction's films run to gigabytes
            except OSError:
                shutil.copyfile(file, copy)
    return f"cells/{run.name}/{PAGE}"


def write_page(
    folder: Path,
    title: str,
    command: str | None,
    blocks: Sequence[Block],
    warnings: Sequence[str] = (),
    windows: Any = None,
    after: Sequence[Block] = (),
    answer: Sequence[str] = (),
) -> None:
    """`windows` is what the grid of episodes shows, between `blocks` and those `after` it.

    The page opens with the sentences of `answer`.
    """
    blocks, after = (
        [one._replace(table=without_empty_columns(one.table)) for one in some] for some in (blocks, after)
    )
    shown = {"title": title, "command": command, "blocks": blocks, "after": after, "warnings": warnings}
    page = _TEMPLATES.get_template(PAGE).render(
        **shown, answer=answer, causes=MEANINGS, windows=windows, side=SIDE, megabytes=MOST_BYTES // 2**20
    )
    (folder / PAGE).write_text(page, encoding="utf-8", errors="replace")  # a path may not be UTF-8


def write_results_page(results: Results, folder: Path, films: Mapping[Place, Mapping[str, Any]]) -> None:
    command, windows = results.record["command"], []
    for condition in results.conditions:
        indices = [window["window"] for window in condition["windows"]]
        arms = [
            {"name": arm, **outcome, "films": [films.get((condition["label"], arm, one)) for one in indices]}
            for arm, outcome in condition["outcomes"].items()
        ]
        for arm in arms:
            arm["floor"] = arm["name"] not in results.record["arms"]
        windows.append(
            {
                "label": condition["label"],
                "windows": indices,
                "arms": arms,
                "replay": replay_of(results.record, condition),
            }
        )
    blocks = [Block(title, table) for title, table in results.tables()]
    if any("failure" in arm for one in windows for arm in one["arms"]):
        blocks.append(Block("The causes of failure", terms=MEANINGS))
    blocks.append(Block("Terms", terms=terms_of(results)))
    if curves := severity.severity_curves(results):
        severity.plot_severity(curves, folder / severity.PICTURE)
        blocks.insert(0, Block("Success against severity", picture=severity.PICTURE, text=severity.LEGEND))
    blocks.append(Block("Success over time", picture="curves.png", text=Results.LEGEND))
    after = [Block("Departures from the paper", items=results.record["departures"])]
    title = "; ".join(dict.fromkeys(one["settings"]["task"] for one in results.conditions))
    answer = list(winners(results))
    write_page(folder, f"Evaluation on {title}", command, blocks, results.warnings(), windows, after, answer)


def replay_of(record: Mapping[str, Any], condition: Mapping[str, Any]) -> list[str]:
    """What runs one window of a condition alone, as the text before its index and the text after it."""
    settings, command = condition["settings"], record["command"]
    if command is None:
        names = ["goal_offset", "budget", "skip_solved", "split", "image_size", "render_quality"]
        names += ["shift"] * (AND in (settings["shift"] or ""))
        names += ["severity", "shift_goal"] * bool(settings["shift"])
        keywords = "".join(f", {name}={settings[name]!r}" for name in names if settings[name] is not None)
        options = ["hold", "explain", *["online_rounds", "adapt_rounds"] * bool(settings["shift"])]
        keywords += "".join(f", {name}={record[name]!r}" for name in options if record.get(name))
        return [
            f"evaluate(arms, {condition['env_id']!r}, windows=[",
            f"]{keywords}{', dataset=dataset' * bool(condition['data'])})",
        ]
    words, kept, dropping = shlex.split(command), [], False
    every_task = bool(re.search(r"--task[ =]all\b", command))
    for word in words:
        if word.startswith("--"):
            dropping = word.partition("=")[0].replace("_", "-") in (
                *_REPLACED_FLAGS,
                *["--task", "--model"] * every_task,
            )
        kept += [word] * (not dropping)
    if every_task:
        objective = re.search(r"--model[ =](\w+)", command)
        task = settings["task"].lower()
        kept += ["--task", task, "--model", f"{objective[1] if objective else 'lewm'}/{task}"]
    if settings["goal_offset"] and words[1] != "demo":
        kept += ["--offset", str(settings["goal_offset"])]
    if settings["severity"] not in (None, 1):
        kept += ["--severity", str(settings["severity"])]
    if words[1] == "shifts":
        kept += ["--shift", settings["shift"], "--shifted-only"] if settings["shift"] else ["--shift", "blur"]
    return [f"{shlex.join(kept)} --windows 1 --first-window ", ""]
