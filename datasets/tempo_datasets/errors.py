"""The error for bad input, and the checks that every package needs."""

import math
from collections.abc import Collection
from numbers import Integral, Real

MAX_SEED, MAX_WIDTH, MAX_BATCH = 2**63 - 1, 8192, 65_536


class InputError(ValueError):
    """An error that the caller can put right. Commands print it without a traceback."""


def require_choice(kind: str, value: object, valid: Collection[str]) -> None:
    if not isinstance(value, str) or value not in valid:
        raise InputError(f"Unknown {kind} {value!r}. Choose from: {', '.join(valid)}.")


def require_whole(minimum: int, /, **values: object) -> None:
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
            raise InputError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")


def require_at_most(maximum: int, /, **values: int) -> None:
    for name, value in values.items():
        if value > maximum:
            raise InputError(f"{name} can be at most {maximum:,}, got {value:,}.")


def require_between(low: float, high: float, /, **values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
            allowed = f"of at least {low:g}" if math.isinf(high) else f"from {low:g} to {high:g}"
            raise InputError(f"{name} must be a number {allowed}, got {value!r}.")


def require_version(what: object, found: object, supported: int) -> None:
    if not isinstance(found, Integral):
        raise InputError(f"{what} has no whole-number format version. It was edited, or is not ours.")
    if int(found) > supported:
        raise InputError(
            f"{what} has format version {found}, newer than the {supported} that this tempo-agents reads. "
            "Upgrade tempo-agents."
        )
