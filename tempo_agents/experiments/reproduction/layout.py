"""A table's figures as rows of text: ours, with the paper's in brackets."""

from collections.abc import Sequence
from itertools import groupby
from statistics import fmean

from tempo_agents.experiments.reproduction.paper import PROBES, Line
from tempo_agents.experiments.reproduction.pooling import GAIN, Figure

MODELS = {"lewm": "LeWM", "pldm": "PLDM"}


def by_table(figures: Sequence[Figure]) -> dict[str, list[Figure]]:
    return {table: list(group) for table, group in groupby(figures, lambda one: one.line.table)}


def condition_of(line: Line) -> str:
    return ", ".join(filter(None, (MODELS[line.objective], line.row)))


def rows_of(figures: Sequence[Figure]) -> list[list[str]]:
    """Where the paper's table has no column for each task, the measures are the columns."""
    by_task = bool(figures[0].line.column)
    grid: dict[tuple[str, ...], dict[str, Figure]] = {}
    for figure in figures:
        line = figure.line
        measure = PROBES.get(line.measure, line.measure)
        labels: tuple[str, ...]
        labels, column = (
            ((condition_of(line), measure), line.column) if by_task else ((condition_of(line),), measure)
        )
        grid.setdefault(labels, {})[column] = figure
    columns = list(dict.fromkeys(column for row in grid.values() for column in row))
    averaged = by_task and len(columns) > 1
    rows = [["", *["arm"] * by_task, *columns, *["mean"] * averaged]]
    above = None
    for labels, row in grid.items():
        texts = [_text(row[column]) if column in row else "" for column in columns]
        mean = [_mean(list(row.values()))] * averaged
        rows.append(["" if labels[0] == above else labels[0], *labels[1:], *texts, *mean])
        above = labels[0]
    return rows


def _text(figure: Figure) -> str:
    line = figure.line
    theirs = " ± ".join(filter(None, (line.value, line.error)))
    if figure.mean is None:
        return _beside("not run" if figure.problem else "undefined", theirs)
    fraction = line.measure in PROBES and "%" not in PROBES[line.measure]
    form = ".2f" if fraction else ".1f"
    ours = format(figure.mean, "+" * (line.measure == GAIN) + form)
    return _beside(ours + ("" if figure.error is None else f" ± {figure.error:{form}}"), theirs)


def _mean(figures: Sequence[Figure]) -> str:
    means, values = [one.mean for one in figures if one.mean is not None], [one.line.value for one in figures]
    ours = (
        format(fmean(means), "+" * (figures[0].line.measure == GAIN) + ".1f")
        if len(means) == len(figures)
        else "not run"
    )
    return _beside(ours, f"{fmean(map(float, values)):.1f}" if all(values) else "")


def _beside(ours: str, theirs: str) -> str:
    return f"{ours} ({theirs})" if theirs else ours
