"""What a reproduction writes: Markdown with curves and GIFs, LaTeX, CSV and its record."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from tempo_agents.experiments.floors import FLOORS
from tempo_agents.experiments.reporting.markup import latex_table, markdown_table, markdown_text
from tempo_agents.experiments.reporting.pages import COPIED, Block, copy_report, write_page
from tempo_agents.experiments.reporting.wording import TERMS
from tempo_agents.experiments.reproduction.curves import draw_curves
from tempo_agents.experiments.reproduction.layout import by_table, condition_of, rows_of
from tempo_agents.experiments.reproduction.paper import TITLES
from tempo_agents.experiments.reproduction.pooling import GAIN, Figure
from tempo_agents.experiments.reproduction.protocol import Protocol
from tempo_agents.experiments.tables import format_table, write_csv
from tempo_datasets.files import FolderKind, write_json

FORMAT, FORMAT_VERSION, RECORD = "tempo-agents reproduction", 1, "report.json"
FOLDER = FolderKind(
    RECORD,
    FORMAT,
    ("report.md", "report.html", "tables.tex", "figures.csv", "media/*.png", "media/*.gif", *COPIED),
)


def method_of(protocol: Protocol) -> str:
    seeds = len(protocol.model_seeds)
    models = (
        "the shipped compact agents"
        if protocol.quick
        else f"{protocol.size} world models, {seeds} for each task"
    )
    caution = (
        ""
        if protocol.size == "full"
        else " Compact models do not reproduce the paper's, whose figures are for orientation."
    )
    return (
        f"Ours: {models}. Success is in percent, on {protocol.windows} windows for each model, with the "
        "standard error over models and episodes. "
        f"The paper's figures are in brackets.{caution}"
    )


def as_text(figures: Sequence[Figure], protocol: Protocol) -> str:
    tables = [f"{TITLES[table]}\n{format_table(rows_of(some))}" for table, some in by_table(figures).items()]
    return "\n\n".join(
        [*tables, "\n".join([method_of(protocol), *(f"Not run: {one}" for one in _problems(figures))])]
    )


def write_report(figures: Sequence[Figure], protocol: Protocol, command: str, folder: Path) -> None:
    (folder / "media").mkdir(parents=True)
    rows = [
        {
            **{
                name: getattr(one.line, name)
                for name in ("table", "objective", "row", "column", "task", "reach", "measure")
            },
            "size": protocol.size,
            "mean": one.mean,
            "standard_error": one.error,
            "evaluations": len(one.samples),
            "paper": float(one.line.value) if one.line.value else None,
            "paper_error": float(one.line.error) if one.line.error else None,
            "cells": [path.name for path in one.folders],
            "problem": one.problem,
        }
        for one in figures
    ]
    write_csv(folder / "figures.csv", rows)
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "command": command}
    samples = [{**row, "samples": one.samples.tolist()} for row, one in zip(rows, figures, strict=True)]
    write_json(folder / RECORD, {**header, "protocol": asdict(protocol), "figures": samples})
    latex = [
        latex_table(rows_of(some), f"{TITLES[table]}. {method_of(protocol)}")
        for table, some in by_table(figures).items()
    ]
    (folder / "tables.tex").write_text(
        "\n\n".join(["% Needs the packages booktabs and adjustbox.", *latex]) + "\n", encoding="utf-8"
    )
    (folder / "report.md").write_text(
        "\n\n".join(_markdown(figures, protocol, command, folder)) + "\n", encoding="utf-8"
    )
    terms = {term: text for term, text in TERMS.items() if term != "[low, high]"}
    blocks = [*_blocks(figures, protocol, folder), Block("Terms", terms=terms)]
    write_page(
        folder, "Our figures beside the TEMPO paper's", command, blocks, answer=list(_answers(figures))
    )


def _answers(figures: Sequence[Figure]) -> Iterator[str]:
    for table, some in by_table(figures).items():
        if gains := [one.mean for one in some if one.line.measure == GAIN and one.mean is not None]:
            ahead, behind = sum(one > 0 for one in gains), sum(one < 0 for one in gains)
            yield (
                f"In {table}, TEMPO is ahead of flat in {ahead} of {len(gains)} conditions and behind in "
                f"{behind}, with a mean difference of {sum(gains) / len(gains):+.1f} points."
            )


def _blocks(figures: Sequence[Figure], protocol: Protocol, folder: Path) -> Iterator[Block]:
    """After the Markdown, which draws the curves."""
    for table, some in by_table(figures).items():
        picture = f"media/{table}.png"
        cells = dict.fromkeys(cell for one in some for cell in one.folders)
        yield Block(
            TITLES[table],
            rows_of(some),
            picture * (folder / picture).exists(),
            method_of(protocol),
            _problems(some),
            [(cell.name, copy_report(cell, folder)) for cell in cells],
        )


def _markdown(figures: Sequence[Figure], protocol: Protocol, command: str, folder: Path) -> Iterator[str]:
    yield from ("# Our figures beside the TEMPO paper's", markdown_text(method_of(protocol)))
    yield "    " + " ".join(command.splitlines())
    for table, some in by_table(figures).items():
        yield from (f"## {markdown_text(TITLES[table])}", markdown_table(rows_of(some)))
        if any(one.curve is not None for one in some):
            draw_curves(some, f"{TITLES[table]} ({protocol.size})", folder / "media" / f"{table}.png")
            yield f"![Success over time](media/{table}.png)"
        yield from _pictures(some, folder / "media")
    departures = dict.fromkeys(text for one in figures for text in one.departures)
    for title, items in (
        ("Not run", _problems(figures)),
        ("Departures from the paper, in some or all cells", sorted(departures)),
    ):
        if items:
            yield from (f"## {title}", "\n".join(f"- {markdown_text(item)}" for item in items))


def _pictures(figures: Sequence[Figure], media: Path) -> Iterator[str]:
    """The first model's GIFs or plots. One is shown, and the rest are links."""
    links: dict[Path, str] = {}
    for one in figures:
        if one.folders and one.line.measure not in FLOORS and (cell := one.folders[0]) not in links:
            for picture in [
                *cell.glob("*.gif"),
                *cell.glob(f"{one.line.measure.split('.')[0] * (one.curve is None)}.png"),
            ][:1]:
                name = cell.name + picture.suffix
                shutil.copyfile(picture, media / name)
                parts = condition_of(one.line), one.line.column, one.line.measure * (picture.suffix == ".gif")
                label = ", ".join(filter(None, parts))
                links[cell] = f"[{markdown_text(label.removesuffix(', flat'))}](media/{name})"
    if links:
        yield from (f"!{next(iter(links.values()))}", "Each cell: " + "; ".join(links.values()))


def _problems(figures: Sequence[Figure]) -> list[str]:
    return list(dict.fromkeys(one.problem for one in figures if one.problem))
