"""Draws the manual's picture of a report, and times a report of 250 windows and 12 arms in Chromium.

The large report repeats the small run's windows and arms, so it says nothing of any agent.

Usage: python tools/report.py FOLDER
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from tempo_agents import TempoAgent, evaluate
from tempo_agents.experiments.arms import paper_arms
from tempo_agents.experiments.reporting.pages import PAGE, write_results_page
from tempo_agents.experiments.reporting.reports import write_reports
from tempo_agents.experiments.results import Results

PICTURE = Path(__file__).parent.parent / "docs/media/report.png"
AFTER_A_FRAME = "new Promise((go) => requestAnimationFrame(() => setTimeout(() => go(performance.now()))))"
WINDOWS, COPIES, ARMS = 10, 25, 12


def enlarged(results: Results) -> Results:
    (condition,), record = results.conditions, results.record
    names = {f"arm number {number} (ours)": list(record["arms"])[number % 2] for number in range(ARMS - 2)}
    names = {name: name for name in condition["outcomes"]} | names
    outcomes = {
        name: {kind: values * COPIES for kind, values in condition["outcomes"][source].items()}
        for name, source in names.items()
    }
    windows = [{**one, "window": index} for index, one in enumerate(condition["windows"] * COPIES)]
    arms = {name: record["arms"][source] for name, source in names.items() if source in record["arms"]}
    return Results(
        {**record, "arms": arms, "conditions": [{**condition, "windows": windows, "outcomes": outcomes}]}
    )


if __name__ == "__main__":
    small, large = Path(sys.argv[1], "small").resolve(), Path(sys.argv[1], "large").resolve()
    arms = paper_arms(TempoAgent.from_pretrained("lewm/pusht", preset="fast"))
    results = evaluate(
        arms, "pusht", windows=WINDOWS, goal_offset=50, split="train", explain=True, gif_windows=0, out=small
    )
    write_reports(many := enlarged(results), large)
    write_results_page(many, large, {})
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 900, "height": 1100})
        page.goto((small / PAGE).as_uri())  # so that the browser's own start is not timed
        page.goto((large / PAGE).as_uri())
        drawn = page.evaluate(AFTER_A_FRAME)
        print(f"The large report was drawn after {drawn / 1000:.2f} s.")
        page.goto((small / PAGE).as_uri())
        page.locator("#grid td:last-child .missed").first.click()
        page.wait_for_load_state("networkidle")
        page.locator("#player").screenshot(path=PICTURE)
