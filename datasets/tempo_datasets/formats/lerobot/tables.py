"""Parquet files: whole columns of vectors, and single cells of the columns that are too large for that."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tempo_datasets.dataset import undamaged

KEPT_GROUPS = 4  # a group of rows can be a whole file, of 100 MB


@contextmanager
def parquet_file(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile  # slow to import

    with undamaged(path), ParquetFile(path) as file:
        yield file


def vectors_in(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    """Each of those columns as `(rows, width)`, if the file has it with one width in every row."""
    with parquet_file(path) as file:
        table = file.read([name for name in names if name in file.schema_arrow.names], use_threads=False)
    found = {}
    for name in table.column_names:
        values, width = table[name].combine_chunks(), 1
        if hasattr(values, "value_lengths"):
            widths = values.value_lengths().unique().to_pylist()
            if len(widths) != 1 or not widths[0]:
                continue
            values, width = values.flatten(), widths[0]
        if (numbers := values.to_numpy(zero_copy_only=False)).dtype.kind in "buif":
            found[name] = numbers.reshape(len(table), width)
    return found


class CellReader:
    """Reads one cell at a time. Parquet gives a group of rows at once, so the last few groups are kept."""

    def __init__(self) -> None:
        self._firsts, self._group = cache(_first_rows), lru_cache(KEPT_GROUPS)(_group)

    def __call__(self, path: Path, column: str, row: int) -> Any:
        group = int(self._firsts(path).searchsorted(row, "right")) - 1
        return self._group(path, column, group)[row - int(self._firsts(path)[group])].as_py()


def _first_rows(path: Path) -> np.ndarray:
    with parquet_file(path) as file:
        return np.cumsum([0, *(file.metadata.row_group(one).num_rows for one in range(file.num_row_groups))])


def _group(path: Path, column: str, group: int) -> Any:
    with parquet_file(path) as file:
        return file.read_row_group(group, [column], use_threads=False)[column]
