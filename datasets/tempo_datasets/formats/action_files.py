"""One episode's actions, from an `.npy` or a `.csv` file with a row for each step."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from tempo_datasets.dataset import undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.formats.arrays import holds_numbers
from tempo_datasets.names import natural

SUFFIXES = (".npy", ".csv")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
NAMED = "action="  # in a list of columns, before the names of the action's axes
LEAST_ROWS = 5  # fewer may rise evenly by chance
_NUMBERED_ACTION = re.compile(r"(actions?)?\W?_?\d*\W?")
# Columns that give the rows' order, the surest first.
_COUNTER = r"(\W?_?(index|idx|id|no|nr|num|number|count))?"
_TIME = (
    r"\W?((unix|wall|ros)\W?_?)?(t|ts|time|time\W?_?stamp|stamp|elapsed)(\W*_?([mun]?s|secs?|seconds)\W?)?"
)
_ORDERS = (
    f"(frame|image|img){_COUNTER}",
    f"(time)?_?step{_COUNTER}",
    _TIME,
    r"index|idx|i|n|seq|row|(unnamed.*)?",
)
Table = dict[str, list[str]]  # each column's cells


class Actions(NamedTuple):
    values: np.ndarray  # (steps, axes)
    names: list[str]  # of the axes, if the file gives them
    others: list[str]  # its other columns
    images: list[str]  # each row's, if the file names them


def read_actions(file: Path, axes: Sequence[str] = ()) -> Actions:
    """`axes` names a CSV's action columns. By default they are those whose names begin with `action`."""
    found = _from_csv(file, axes) if file.suffix.lower() == ".csv" else Actions(_from_npy(file), [], [], [])
    actions = found.values
    if actions.ndim not in (1, 2) or not actions.size or actions.dtype.kind not in "buif":
        raise InputError(
            f"{file} holds {actions.dtype} of shape {actions.shape}. Give one episode's actions as numbers, "
            "with a row for each step."
        )
    return found._replace(values=actions.reshape(len(actions), -1).astype(np.float32))


def _from_npy(file: Path) -> np.ndarray:
    if not holds_numbers(file):
        raise InputError(
            f"{file} is a pickle, which is never opened. Save the actions as an array of floats."
        )
    with undamaged(file):
        return np.load(file)


def _from_csv(file: Path, axes: Sequence[str]) -> Actions:
    rows = _rows_by_line(file)
    header = next(iter(rows.values()))
    if named := _has_names(list(rows.values())):
        del rows[min(rows)]
    header = [name.lstrip("# ").lower() for name in header] if named else list(map(str, range(len(header))))
    every = zip(header, *rows.values(), strict=True)
    columns = [(name, cells) for name, *cells in every if any(cells) or (cells and name.startswith("action"))]
    if not (table := dict(columns)) or len(table) < len(columns):
        raise InputError(
            f"{file} needs rows of actions, and no two columns of one name. If it has a title, remove it."
        )
    names = [one.lower() for one in axes] or [one for one in table if one.startswith("action")]
    if not axes and all(map(_NUMBERED_ACTION.fullmatch, names)):
        names.sort(key=natural)
    bare = not names and all(one.isdigit() for one in table if one)
    names = [one for one in table if one] if bare else names
    if not names or not set(names) <= set(table):
        raise _uncertain(file, f"its columns are {', '.join(table)}")
    for name in names:
        if bad := [
            (line, cell) for line, cell in zip(rows, table[name], strict=True) if _number(cell) is None
        ]:
            raise InputError(
                f"Line {bad[0][0]} of {file} has {bad[0][1]!r}, which is not a number such as -0.25."
            )
    others = {name: cells for name, cells in table.items() if name not in names}
    images: list[str] = next(
        (cells for cells in others.values() if all(one.lower().endswith(IMAGE_SUFFIXES) for one in cells)), []
    )
    images = [PureWindowsPath(one).name for one in images]  # which takes either slash
    order = (
        sorted(range(len(rows)), key=lambda row: natural(images[row]))
        if images
        else _order(file, others, len(rows))
    )
    values = np.array([list(map(_number, table[name])) for name in names]).T[order]
    for name, column in zip(names, values.T, strict=True):
        if (
            not axes
            and (bare or not _NUMBERED_ACTION.fullmatch(name))
            and _is_bookkeeping(name, column, bare)
        ):
            raise _uncertain(file, f"the column {name} looks like a clock, a counter or an end flag")
    return Actions(values, names * (not bare), list(filter(None, others)), sorted(images, key=natural))


def _uncertain(file: Path, why: str) -> InputError:
    return InputError(
        f"Which columns of {file} hold the actions is not certain: {why}. Name those action_0, action_1 "
        f"and so on in its first line, or list them after the folder, as in FOLDER#{NAMED}NAME+NAME."
    )


def _is_bookkeeping(name: str, values: np.ndarray, bare: bool) -> bool:
    if re.search(r"time|stamp|count|reward|done|_(ts|index|idx|step|no)$", name):
        return True
    if len(values) < LEAST_ROWS:
        return False
    rises = np.diff(np.sort(values))
    if (rises == 1).all() or np.abs(values).min() > 1e6:
        return True
    clock = (np.diff(values) > 0).all() and np.median(rises) < 2 * np.quantile(rises, 0.1)
    return bare and bool(clock or (values[-1] == 1 and not values[:-1].any()))


def _order(file: Path, others: Table, rows: int) -> list[int]:
    """The rows by the column that counts or times them, or else as they stand."""
    varying = {name: cells for name, cells in others.items() if len(set(cells)) > 1}
    numbers = {name: np.array(list(map(_number, cells)), float) for name, cells in varying.items()}
    for kind in _ORDERS:
        for name in filter(re.compile(kind).fullmatch, varying):
            spelt = np.isnan(numbers[name]).any()  # such as a date
            keys: list[Any] = list(map(natural, varying[name])) if spelt else numbers[name].tolist()
            order = sorted(range(rows), key=keys.__getitem__)
            repeats = len(set(varying[name])) < rows
            uneven = kind != _TIME and not spelt and np.ptp(np.diff(numbers[name][order])) > 0
            if uneven or (repeats and order != list(range(rows))):
                raise InputError(
                    f"The column {name or 'without a name'} of {file} skips or repeats a value, so its rows "
                    "cannot be paired with the frames. Give each step of one episode one row."
                )
            return order
    for name, values in numbers.items():
        if rows >= LEAST_ROWS and (np.diff(np.sort(values)) == 1).all() and (np.diff(values) < 0).any():
            raise InputError(
                f"The column {name} of {file} seems to count the rows in another order than they stand in. "
                "If it does, name it step. If not, add a column step that does."
            )
    return list(range(rows))


def _rows_by_line(file: Path) -> dict[int, list[str]]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from error
    # A comma may be the decimal mark, so it comes after the marks that cannot be. np.savetxt uses spaces.
    mark = next((one for one in ";\t," if one in text.strip().partition("\n")[0]), " ")
    lines = (line.strip(" ").removeprefix("# ") for line in text.splitlines())
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True)
    rows = {
        line: [one.strip() for one in cells] for line, cells in enumerate(reader, 1) if "".join(cells).strip()
    }
    if not rows:
        raise InputError(f"{file} is empty. Give it a row for each step.")
    first, width = min(rows), len(rows[min(rows)])
    if uneven := [number for number, cells in rows.items() if len(cells) != width]:
        raise InputError(
            f"Line {uneven[0]} of {file} has {len(rows[uneven[0]])} values, and line {first} has {width}. "
            "Keep only a row for each step, under at most one line of names."
        )
    return rows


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
