"""The flags of a command, and what it means to give one twice."""

from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

from tempo_datasets import InputError


def flags_of(command: Any) -> dict[str, Any]:
    """Each flag of a command's dataclass, with its type."""
    hints, found = get_type_hints(command), dict[str, Any]()
    for one in fields(command):
        kind = hints[one.name]
        found |= (
            flags_of(kind) if is_dataclass(kind) else {f"--{one.name.rstrip('_').replace('_', '-')}": kind}
        )
    return found


def without_repeats(command: Any, words: list[str]) -> list[str]:
    """A flag of several values gets those of all its mentions. Any other is refused if it has two values."""
    kinds = flags_of(command)
    groups: list[list[str]] = [[]]
    first: dict[str, list[str]] = {}
    for word in words:
        groups.append([word]) if word.startswith("--") else groups[-1].append(word)
    kept = groups[:1]
    for group in groups[1:]:
        name, equals, value = group[0].partition("=")
        name, values = name.replace("_", "-"), [value] * bool(equals) + group[1:]
        kind = kinds.get(name)
        several = any(Ellipsis in get_args(one) for one in (kind, *get_args(kind)))
        if name not in first or kind is None or get_origin(kind) is list:
            first[name] = [name, *values]
            kept.append(first[name] if several else group)
        elif several:
            first[name] += values
        elif first[name][1:] != values:
            both = " and as ".join(" ".join(one) for one in (first[name], [name, *values]))
            raise InputError(f"{name} is given twice: as {both}. Keep one.")
    return [word for group in kept for word in group]
