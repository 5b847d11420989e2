"""What a page says in words: who won, and what its terms mean."""

from collections.abc import Iterator
from itertools import groupby

from tempo_agents.experiments.floors import DO_NOTHING, FLOORS, RANDOM
from tempo_agents.experiments.results import Results
from tempo_agents.experiments.statistics import Estimate, episodes_of, paired_difference

TERMS = {
    "window": "One problem: a start, and a goal image. Every arm runs the same ones.",
    "offset": "How many steps the recorded episode took from the start to the goal.",
    "arm": "One method in the comparison. Those marked (ours) are not in the TEMPO paper.",
    "do-nothing, random": "The floors: baselines that never look at a frame.",
    "flat": "The planner that minimises the distance between latents.",
    "TEMPO": "The same planner, with a learned distance in steps added to its cost.",
    "success %": "The share of windows whose goal was met at some step within the budget.",
    "[low, high]": "A 95% interval over the draw of episodes, for the models that were run.",
}
COLUMNS = {
    "score": "The mean over episodes of the best that the benchmark's own measure came to, from 0 to 1.",
    "at the end": "The share of windows whose goal is still met at the budget's last step.",
    "vs": "This arm's success minus the other's, in points, on the same windows. Clean is without the shift.",
    "median steps": "Steps to the goal, over that arm's successes only.",
    "final error": "The median distance from the goal at an episode's end, in the task's units.",
    "seen in training": "The shifts whose like the agent met as an augmentation.",
}


def terms_of(results: Results) -> dict[str, str]:
    """Those that its tables use."""
    filled = {
        column[0] for _, table in results.tables() for column in zip(*table, strict=True) if any(column[1:])
    }
    return TERMS | {
        name: text for name, text in COLUMNS.items() if any(one.startswith(name) for one in filled)
    }


def winners(results: Results) -> Iterator[str]:
    """A sentence for each condition."""
    for condition in results.conditions:
        solved = {arm: one["success"] for arm, one in condition["outcomes"].items()}
        wins = {arm: sum(one) for arm, one in solved.items()}
        floor = max((RANDOM, DO_NOTHING), key=wins.__getitem__)
        rivals = [*(arm for arm in wins if arm not in FLOORS), floor] if len(wins) > len(FLOORS) else wins
        ranked = sorted(rivals, key=wins.__getitem__, reverse=True)
        best, *others = (list(tied) for _, tied in groupby(ranked, wins.__getitem__))
        count = len(condition["windows"])
        who = f"{', '.join(best[:-1])} and {best[-1]} tied" if best[1:] else f"{best[0]} did best"
        said = f"On {condition['label']}, {who}, with {wins[best[0]]} of {count} goals reached"
        if not others:
            yield f"{said}."
            continue
        lead = paired_difference(solved[best[0]], solved[others[0][0]], episodes_of(condition["windows"]))
        yield f"{said}: {ahead(lead, others[0][0])}"


def ahead(lead: Estimate, of: str) -> str:
    said = f"{lead.value:.1f} points ahead of {of}"
    if lead.low is None:
        return f"{said}. There are too few episodes to tell that from chance."
    doubt = ", so the lead may be chance" * (lead.low <= 0)
    return f"{said} (95% interval {lead.low:+.1f} to {lead.high:+.1f}{doubt})."
