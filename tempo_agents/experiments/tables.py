"""Rows of figures as text and as CSV."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tempo_agents.experiments.statistics import Estimate


def estimate_columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (None,) * 3, strict=True))


def format_estimate(row: Mapping[str, Any], name: str, sign: str = "") -> str:
    if row[name] is None:
        return ""
    if row.get(f"{name}_low") is None:
        return f"{row[name]:{sign}.1f}"
    return "{:{s}.1f} [{:{s}.1f}, {:{s}.1f}]".format(
        row[name], row[f"{name}_low"], row[f"{name}_high"], s=sign
    )


def without_empty_columns(table: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    return list(zip(*(column for column in zip(*table, strict=True) if any(column[1:])), strict=True))


def format_table(table: Sequence[Sequence[str]]) -> str:
    """The first row is the header. Columns with nothing under it are left out."""
    columns = zip(*without_empty_columns(table), strict=True)
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True))


def write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = "; ".join(value)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return f"{value:.4g}" if isinstance(value, float) else value
