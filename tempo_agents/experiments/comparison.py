"""Pairing two runs window by window."""

from typing import Any

from tempo_agents.experiments.results import Results
from tempo_agents.experiments.statistics import episodes_of, paired_difference, paired_p, success_rate
from tempo_agents.experiments.tables import estimate_columns, format_estimate, format_table
from tempo_datasets.errors import InputError, require_choice


def compare(a: Results, b: Results, arms: tuple[str, str] | None = None) -> list[dict[str, Any]]:
    """A minus B, for the arms that share a name or for the pair `arms`. Unlike runs are refused."""
    if arms is not None:
        require_choice("arm of A", arms[0], a.conditions[0]["outcomes"])
        require_choice("arm of B", arms[1], b.conditions[0]["outcomes"])
    pairs = [arms] if arms else [(name, name) for name in a.record["arms"] if name in b.record["arms"]]
    if not pairs:
        raise InputError(
            f"The runs share no arm: A has {list(a.record['arms'])} and B has {list(b.record['arms'])}. "
            "Name a pair with --arms."
        )
    rows = []
    for first, second in _paired_conditions(a, b):
        # Of two runs of the same windows, the later one may know more of where they were cut from.
        known = (episodes_of(_in_order(one)) for one in (first, second))
        episodes = min(known, key=lambda some: len(set(some)))
        for arm_a, arm_b in pairs:
            ours, theirs = _by_window(first, arm_a), _by_window(second, arm_b)
            rows.append(
                {
                    "condition": first["label"],
                    "windows": len(ours),
                    **_side("a", a, arm_a, ours, episodes),
                    **_side("b", b, arm_b, theirs, episodes),
                    **estimate_columns("difference", paired_difference(ours, theirs, episodes)),
                    "p": paired_p(ours, theirs, episodes),
                    "episodes": len(set(episodes)),
                }
            )
    return rows


def format_comparison(rows: list[dict[str, Any]]) -> str:
    table = [["condition", "A", "success %", "B", "success %", "A - B", "p", "B's run"]]
    several = len({row.get("run_b") for row in rows}) > 1
    for row in rows:
        cells = [row["condition"]]
        for side in "ab":
            model = ", ".join(part for part in (row[f"model_{side}"], row[f"size_{side}"]) if part)
            cells += [row[f"arm_{side}"] + (model and f" ({model})"), format_estimate(row, f"success_{side}")]
        p = "" if row["p"] is None else f"{row['p']:.2g}"
        table.append([*cells, format_estimate(row, "difference", "+"), p, row["run_b"] if several else ""])
    windows, episodes = rows[0]["windows"], rows[0]["episodes"]
    method = (
        "too few for intervals" if rows[0]["p"] is None else "with 95% intervals and p grouped by episode"
    )
    return f"{windows} paired windows of {episodes} episodes, {method}\n{format_table(table)}"


def _side(
    side: str, results: Results, arm: str, successes: list[bool], episodes: list[int]
) -> dict[str, Any]:
    about = results.record["arms"].get(arm, {})
    return {
        f"arm_{side}": arm,
        f"model_{side}": about.get("model"),
        f"size_{side}": about.get("size"),
        **estimate_columns(f"success_{side}", success_rate(successes, episodes)),
    }


def _in_order(condition: dict[str, Any]) -> list[dict[str, Any]]:
    return sorted(condition["windows"], key=lambda window: window["window"])


def _by_window(condition: dict[str, Any], arm: str) -> list[bool]:
    indices = [window["window"] for window in condition["windows"]]
    return [
        success for _, success in sorted(zip(indices, condition["outcomes"][arm]["success"], strict=True))
    ]


def _paired_conditions(a: Results, b: Results) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    ours, theirs = ({one["label"]: one for one in run.conditions} for run in (a, b))
    if ours.keys() != theirs.keys():
        raise _unlike(f"A has the conditions {list(ours)} and B has {list(theirs)}")
    pairs = [(ours[label], theirs[label]) for label in ours]
    for first, second in pairs:
        for name, value in first["settings"].items():
            if value != second["settings"].get(name):
                raise _unlike(f"{name} is {value} in A and {second['settings'].get(name)} in B")
        windows = [[one | {"source_episode": None} for one in _in_order(run)] for run in (first, second)]
        if windows[0] != windows[1]:
            spans = [f"{len(some)} from {some[0]['window']} to {some[-1]['window']}" for some in windows]
            raise _unlike(f"their windows differ (A has {spans[0]}, and B has {spans[1]})")
    return pairs


def _unlike(reason: str) -> InputError:
    return InputError(f"The runs cannot be paired: {reason}. Run both with the same settings and windows.")
