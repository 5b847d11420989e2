"""The names of columns and files: finding one by its last part, putting them in order, and listing them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal

from tempo_datasets.errors import InputError

NUMBER = re.compile(r"(\d+(?:\.\d+)?)")  # with its fraction, for frames that are named by their time
MOST_NAMED = 8


def full_name(name: str, labels: Collection[str]) -> str | None:
    """`name`, or else the one label that ends in it, as `observation.state` does in `state`."""
    if name in labels:
        return name
    found = [one for one in labels if one.endswith((f"/{name}", f".{name}"))]
    found = [one for one in found if not is_next(one)] or found
    if len(found) > 1:
        raise InputError(f"{name} may mean {' or '.join(found)}. Give the whole name.")
    return next(iter(found), None)


def is_next(label: str) -> bool:
    """Whether a column holds what came after its row's action."""
    return bool(re.search(r"(^|[/._])next[/._]", label, re.IGNORECASE))


def natural(text: str) -> list[str | Decimal]:
    """A sort key that puts frame2 before frame10."""
    return [Decimal(part) if place % 2 else part for place, part in enumerate(NUMBER.split(text.lower()))]


def listed(names: Iterable[object]) -> str:
    some = list(map(str, names))
    return ", ".join(some[:MOST_NAMED]) + f" and {len(some) - MOST_NAMED:,} more" * (len(some) > MOST_NAMED)


def in_series(names: Iterable[str]) -> list[str]:
    """Names that differ only in their numbers are given once, with their count."""
    series = defaultdict(list)
    for name in names:
        series[NUMBER.sub("0", name)].append(name)
    return [first + f" and {len(rest):,} like it" * bool(rest) for first, *rest in series.values()]
