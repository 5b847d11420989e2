"""A cell: one `tempo` command, whose output is kept under a key of all that goes into it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tempo_datasets import open_dataset
from tempo_datasets.errors import InputError
from tempo_datasets.files import digest, files_in
from tempo_datasets.source import EVERYTHING, FRAMES, source_key


@dataclass(frozen=True)
class Input:
    """A flag's value that names something whose contents count, not its name."""

    text: str
    contents: str
    place: Callable[[str], Path] | None = None  # finds the files that it names, if they may change
    stamp: str = ""

    @classmethod
    def watched(cls, text: str, place: Callable[[str], Path], contents: Callable[[], str]) -> "Input":
        stamp = _stamp(place(text))
        return cls(text, contents(), place, stamp)

    @classmethod
    def of_data(cls, text: str) -> "Input":
        return cls.watched(text, _without_columns, lambda: open_dataset(text).sha256)

    def require_unchanged(self) -> None:
        if self.place and _stamp(self.place(self.text)) != self.stamp:
            raise InputError(f"{self.text} has changed since this run began. Leave it as it is meanwhile.")


def _without_columns(text: str) -> Path:
    return Path(text if Path(text).exists() else text.rpartition("#")[0] or text).expanduser()


def _stamp(path: Path) -> str:
    """Sizes and times, since hashing a large data set again for each cell would take too long."""
    files = files_in(path) if path.is_dir() else [path] * path.exists()
    return digest([[one.st_size, one.st_mtime_ns, one.st_ctime_ns] for one in map(Path.stat, files)])


@dataclass(frozen=True, eq=False)
class Cell:
    command: str
    label: str
    flags: Mapping[str, Any]  # a Cell among the values stands for its output
    defaults: Mapping[str, Any] = field(default_factory=dict)  # that the command fills in itself

    @cached_property
    def name(self) -> str:
        contents = {
            flag: one.name if isinstance(one, Cell) else one.contents if isinstance(one, Input) else one
            for flag, one in self.flags.items()
        }
        source = FRAMES if self.command == "collect" else EVERYTHING
        key = digest([self.command, contents, self.defaults, source_key(source)])
        label = re.sub(r"[^a-z0-9]+", "-", self.label.lower())[:80]
        return f"{self.command}-{label}-{key[:12]}"

    @property
    def needs(self) -> list["Cell"]:
        return [value for value in self.flags.values() if isinstance(value, Cell)]

    @property
    def inputs(self) -> list[Input]:
        """Its own, and those of the cells that it needs."""
        own = [value for value in self.flags.values() if isinstance(value, Input)]
        return [*own, *(one for cell in self.needs for one in cell.inputs)]

    def path(self, store: Path) -> Path:
        return store / (self.name + ".h5" * (self.command == "collect"))

    def argv(self, store: Path) -> list[str]:
        def text(value: Any) -> str:
            if isinstance(value, Cell):
                return str(value.path(store))
            return value.text if isinstance(value, Input) else str(value)

        words = [self.command]
        for flag, value in {**self.flags, "out": self}.items():
            if value is not None and value is not False:
                values = [] if value is True else value if isinstance(value, tuple) else [value]
                words += [f"--{flag.replace('_', '-')}", *map(text, values)]
        return words


def still_needed(wanted: Iterable[Cell], store: Path) -> list[Cell]:
    """Each once, after those that it needs. What only finished cells need is not made again."""
    found: dict[str, Cell] = {}

    def visit(cell: Cell) -> None:
        if cell.name not in found and not cell.path(store).exists():
            for needed in cell.needs:
                visit(needed)
            found[cell.name] = cell

    for cell in wanted:
        visit(cell)
    return list(found.values())
