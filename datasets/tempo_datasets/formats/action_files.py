"""One episode's actions, from an `.npy` or a `.csv` file with a row for each step."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tempo_datasets.dataset import undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.formats.arrays import holds_numbers

SUFFIXES = (".npy", ".csv")
_COUNTER = re.compile(
    r"(frame|step|episode)?[ _]?(index|idx|id|number)?|t|time(stamp|step)?([ _].*)?|unnamed.*"
)
_FILE_NAME = re.compile(r"(image|img|frame)?[ _]?(file|path)?[ _]?(name)?")
_NOT_AN_ACTION = re.compile(r"rewards?|dones?|terminals?|terminated|truncated|success|(obs|state).*")


class Actions(NamedTuple):
    values: np.ndarray  # (steps, axes)
    names: list[str]  # of the axes, if the file gives them


def read_actions(file: Path) -> Actions:
    actions, names = _from_csv(file) if file.suffix.lower() == ".csv" else (_from_npy(file), [])
    if actions.ndim not in (1, 2) or not actions.size or actions.dtype.kind not in "buif":
        raise InputError(
            f"{file} holds {actions.dtype} of shape {actions.shape}. Give one episode's actions as numbers, "
            "with a row for each step."
        )
    return Actions(actions.reshape(len(actions), -1).astype(np.float32), names)


def _from_npy(file: Path) -> np.ndarray:
    if not holds_numbers(file):
        raise InputError(
            f"{file} is a pickle, which is never opened. Save the actions as an array of floats."
        )
    with undamaged(file):
        return np.load(file)


def _from_csv(file: Path) -> Actions:
    rows = _cells_by_line(file)
    first, header = next(iter(rows.items()))
    names, kept = [], list(range(len(header)))
    if _has_names(list(rows.values())):
        if not all(header[1:]):
            raise InputError(f"Line {first} of {file} leaves a column unnamed. If it is a title, remove it.")
        header = [name.lstrip("# ").lower() for name in rows.pop(first)]
        kept = _action_columns(header)
        names = [header[column] for column in kept]
    if not (kept and rows):
        raise InputError(f"No column of {file} holds actions. Give some, named action_0, action_1 and so on.")
    for number, cells in rows.items():
        if bad := [cells[column] for column in kept if _number(cells[column]) is None]:
            raise InputError(
                f"Line {number} of {file} has {bad[0]!r}, which is not a number such as -0.25. If that "
                "column holds no actions, begin the names of those that do with `action`."
            )
    return Actions(np.array([[_number(cells[column]) for column in kept] for cells in rows.values()]), names)


def _cells_by_line(file: Path) -> dict[int, list[str]]:
    """Without the lines and the columns that are empty."""
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from error
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip(' \t,;"')}
    if not filled:
        raise InputError(f"{file} is empty. Give it a row for each step.")
    # A comma may be the decimal mark, so it comes after the marks that cannot be. np.savetxt uses spaces.
    ends = filled[min(filled)] + filled[max(filled)]
    mark = next((one for one in ";\t," if one in ends), None)
    rows = {
        number: [cell.strip() for cell in next(csv.reader([line], delimiter=mark, skipinitialspace=True))]
        if mark
        else line.removeprefix("#").replace('"', "").split()
        for number, line in filled.items()
    }
    first, width = min(rows), len(rows[min(rows)])
    if uneven := [number for number, cells in rows.items() if len(cells) != width]:
        raise InputError(
            f"Line {uneven[0]} of {file} has {len(rows[uneven[0]])} values, and line {first} has {width}. "
            "Keep only a row for each step, under at most one line of names."
        )
    used = [column for column in range(width) if any(cells[column] for cells in rows.values())]
    return {number: [cells[column] for column in used] for number, cells in rows.items()}


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _has_names(rows: list[list[str]]) -> bool:
    names, *steps = rows
    if all(_number(name) is None for name in names):
        return True
    # pandas names an array's columns 0, 1, ... and its index nothing, and writes floats with a point.
    indexed = names[0] == ""
    counts = names[indexed:] == [str(column) for column in range(len(names) - indexed)]
    return counts and (indexed or not any(cell.lstrip("-").isdigit() for cells in steps for cell in cells))


def _action_columns(names: list[str]) -> list[int]:
    return [column for column, name in enumerate(names) if name.startswith("action")] or [
        column
        for column, name in enumerate(names)
        if not any(kind.fullmatch(name) for kind in (_COUNTER, _FILE_NAME, _NOT_AN_ACTION))
    ]
