"""A diagnosis in words: each probe's figures, and how to read them."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tempo_agents.experiments.diagnostics import plots
from tempo_agents.experiments.reporting.markup import markdown_table, markdown_text
from tempo_agents.experiments.reporting.pages import Block, write_page
from tempo_agents.experiments.tables import format_table

Record = Mapping[str, Any]
CLEAR_RHO, CLEAR_POINTS, USELESS_ERROR = 0.05, 10, 0.8


def as_text(record: Record) -> str:
    blocks = [
        f"{one.title}\n{format_table(one.table)}\n{textwrap.fill(one.text, 110)}" for one in _sections(record)
    ]
    return "\n\n".join([answer(record), _heading(record), *blocks, *_notes(record)])


def write_report(record: Record, folder: Path) -> None:
    blocks = [f"# {markdown_text(_heading(record))}", markdown_text(answer(record))]
    for one in (shown := list(_sections(record))):
        plots.draw(one.picture.removesuffix(".png"), record, _heading(record), folder / one.picture)
        blocks += [f"## {markdown_text(one.title)}", markdown_table(one.table), f"![]({one.picture})"]
        blocks.append(markdown_text(one.text))
    (folder / "report.md").write_text("\n\n".join([*blocks, *_notes(record)]) + "\n", encoding="utf-8")
    write_page(folder, _heading(record), record["command"], shown, _notes(record), answer=[answer(record)])


def answer(record: Record) -> str:
    """Whether TEMPO will help, by the most direct of the probes that ran."""
    horizon, ranking = record.get("horizon"), record.get("ranking")
    steps = record.get("steps", {}).get("held_out") or record.get("steps", {}).get("train")
    said = "These probes cannot tell: run the parts steps or ranking"
    if steps:
        ours, theirs = steps["rho"] or 0, steps["latent_rho"] or 0
        figures = f"rank correlation with the steps is {ours:.2f}, and the latent distance's {theirs:.2f}"
        said = (
            f"{'Probably' if ours > theirs + CLEAR_RHO else 'Probably not'}: the learned distance's {figures}"
        )
    if ranking and abs(lead := ranking["temporal_top"] - ranking["latent_top"]) >= CLEAR_POINTS:
        plans = f"its best-ranked plans succeed in {ranking['temporal_top']:.0f}%"
        plans += f", and the latent distance's in {ranking['latent_top']:.0f}%"
        words = ("Yes", "No")
        if "lead" in ranking:
            _, low, high = ranking["lead"]
            plans += f" (95% interval of the difference: {low:+.0f} to {high:+.0f})"
            words = ("Probably", "Probably not") if low <= 0 <= high else words
        said = f"{words[lead < 0]}: {plans}"
    if horizon:
        end = min(horizon["plan_steps"] // horizon["steps"][0], len(horizon["steps"])) - 1
        if horizon["predictor"][end] > USELESS_ERROR * horizon["standing_still"][end]:
            said = "Not yet: over a whole plan the predictor does little better than standing still"
    return f"Will TEMPO help? {said}."


def _heading(record: Record) -> str:
    agent = record["agent"]
    return f"{agent['model'] or 'The agent'} ({agent['size']})" + (
        f" on {record['task']}" if record["task"] else ""
    )


def _notes(record: Record) -> list[str]:
    return [f"Not run: {part}, which needs {lack}." for part, lack in record["not_run"].items()]


def _sections(record: Record) -> Iterator[Block]:
    for part, section in (("clock", _clock), ("steps", _steps), ("horizon", _horizon), ("ranking", _ranking)):
        if part in record:
            title, table, reading = section(record[part], record)
            yield Block(title, table, f"{part}.png", reading)


def _number(value: float | None, form: str = ".2f") -> str:
    return "undefined" if value is None else format(value, form)


def _clock(found: Record, record: Record) -> tuple[str, list[list[str]], str]:
    kappa = record["agent"]["kappa"]
    labels = {
        "same_index": "median distance: same frame index, other episode",
        "same_episode": f"median distance: {kappa} steps apart, same episode",
        "index_from_map": "R² of the frame index, from F_phi",
        "index_from_latent": "R² of the frame index, from the latent",
    }
    return (
        "Is F_phi a distance, or a clock?",
        [["figure", "value"], *([label, _number(found[name])] for name, label in labels.items())],
        "A clock would put the same frame index of two episodes near 0, and give the index away better than "
        "the latent does. If yours does, the episodes are too alike: record more varied ones.",
    )


def _steps(found: Record, record: Record) -> tuple[str, list[list[str]], str]:
    table = [["episodes", "count", "rank correlation: F_phi", "latent distance", "mean error in steps"]]
    for name, one in found.items():
        error = one["error"] * record["agent"]["kappa"]
        rhos = _number(one["rho"]), _number(one["latent_rho"])
        table.append([name.replace("_", " "), str(one["episodes"]), *rhos, f"{error:.1f}"])
    reading = (
        "TEMPO has room to help where the latent distance levels off with the gap and F_phi goes on rising. "
        "Held-out figures far worse than the training ones mean that F_phi needs more episodes."
    )
    if "held_out" not in found:
        reading += " None is held out here: that takes a data set of at least 10 episodes."
    if not record["data"]["fitted_on"]:
        reading += " F_phi was fitted on another data set, so the split says nothing of what it has seen."
    return "Does it count steps?", table, reading


def _horizon(found: Record, record: Record) -> tuple[str, list[list[str]], str]:
    rows = zip(found["steps"], found["predictor"], found["standing_still"], strict=True)
    shown = (found["steps"][0], found["plan_steps"], found["steps"][-1])
    table = [["steps ahead", "median error", "of standing still"]]
    table += [[str(steps), _number(error), _number(still)] for steps, error, still in rows if steps in shown]
    return (
        "Can the predictor be trusted for a whole plan?",
        table,
        f"The unit is the latent's usual change in {record['agent']['kappa']} steps. If the error at a "
        f"plan's end, {found['plan_steps']} steps, nears that of standing still, no cost can rank plans: "
        "improve the world model first.",
    )


def _ranking(found: Record, record: Record) -> tuple[str, list[list[str]], str]:
    table = [["ranked by", "rank correlation with success", "success % of the top 5"]]
    for name, label in (("latent", "latent distance"), ("temporal", "TEMPO's cost")):
        table.append([label, _number(found[f"{name}_rho"], "+.2f"), f"{found[f'{name}_top']:.0f}"])
    table += [["hindsight", "", f"{found['best_top']:.0f}"], ["nothing", "", f"{found['success']:.0f}"]]
    return (
        f"Which cost ranks the plans that succeed? ({record['condition']['label']})",
        table,
        "Each candidate is executed, and the flat planner finishes. TEMPO should help if its top 5 succeed "
        "more often than the latent distance's, and no cost can pass hindsight. Outcomes differ in "
        f"{found['mixed_windows']} of the {found['windows']} windows, and only those tell the costs apart. "
        "The latent cost's rank correlation with where a plan really ends is "
        f"{_number(found['realised_rho'], '+.2f')}.",
    )
