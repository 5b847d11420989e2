"""What `best/<task>` stands for: shipped weights and settings, chosen on train windows."""

from typing import Any, NamedTuple


class Best(NamedTuple):
    weights: str
    settings: dict[str, Any]
    clearly_better: bool = True  # than the task's lewm/ agent, which then says so when it loads


BEST: dict[str, Best] = {}
