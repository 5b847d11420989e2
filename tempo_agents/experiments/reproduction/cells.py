"""A cell: one `tempo` command, whose output is kept under a key of all that goes into it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tempo_datasets.files import digest
from tempo_datasets.source import EVERYTHING, FRAMES, source_key


@dataclass(frozen=True)
class Input:
    """A flag's value that names something whose contents count, not its name."""

    text: str
    contents: str


@dataclass(frozen=True, eq=False)
class Cell:
    command: str
    label: str
    flags: Mapping[str, Any]  # a Cell among the values stands for its output
    defaults: Mapping[str, Any] = field(default_factory=dict)  # that the command fills in itself

    @cached_property
    def name(self) -> str:
        contents = {
            flag: value.name
            if isinstance(value, Cell)
            else value.contents
            if isinstance(value, Input)
            else value
            for flag, value in self.flags.items()
        }
        source = FRAMES if self.command == "collect" else EVERYTHING
        key = digest([self.command, contents, self.defaults, source_key(source)])
        label = re.sub(r"[^a-z0-9]+", "-", self.label.lower())[:80]
        return f"{self.command}-{label}-{key[:12]}"

    @property
    def needs(self) -> list["Cell"]:
        return [value for value in self.flags.values() if isinstance(value, Cell)]

    def path(self, store: Path) -> Path:
        return store / (self.name + ".h5" * (self.command == "collect"))

    def argv(self, store: Path) -> list[str]:
        def text(value: Any) -> str:
            return str(
                value.path(store)
                if isinstance(value, Cell)
                else value.text
                if isinstance(value, Input)
                else value
            )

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
