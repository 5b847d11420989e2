"""What is slow to make, kept in the cache under a key of what it is made from."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock

from tempo_datasets.files import atomic, digest, is_whole
from tempo_datasets.home import cache_folder
from tempo_datasets.source import source_key


class ArrayCache:
    """An array for each episode. A kill loses one at most, and processes may race for them.

    `source` names the parts of our code that make the arrays. An edit to any of them starts a new cache.
    """

    def __init__(self, kind: str, key: object, source: tuple[str, ...], compressed: bool = False) -> None:
        self._folder = cache_folder(kind) / digest([source_key(source), key])[:32]
        self._save: Callable[..., None] = np.savez_compressed if compressed else np.savez

    def __contains__(self, index: int) -> bool:
        return is_whole(self._path(index))

    def __getitem__(self, index: int) -> np.ndarray:
        with np.load(self._path(index)) as kept:
            return kept["rows"]

    def put(self, index: int, rows: np.ndarray) -> None:
        with atomic(self._path(index), overwrite=True, sync=False) as draft:
            self._save(draft, rows=rows)

    def _path(self, index: int) -> Path:
        return self._folder / f"{index}.npz"


@contextmanager
def made_once(target: Path) -> Iterator[Path | None]:
    """Yields a draft of `target`, or None if it is there. Other processes wait, and a kill's leavings go."""
    work = target.with_name(f"{target.name}.partial")
    with FileLock(f"{target}.lock"):
        if target.exists():
            yield None
            return
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        with atomic(target, overwrite=False, work=work) as draft:
            yield draft
        work.rmdir()
