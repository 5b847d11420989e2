"""The report in a real browser: Chromium, found on PATH."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tempo_agents import TempoAgent, evaluate

from helpers import QUICK

pytestmark = pytest.mark.slow
NAME = "</script><img src=x onerror=alert(1)> & {{ 7 * 7 }}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    agent, out = (
        TempoAgent.from_pretrained("lewm/tworoom", **QUICK),
        tmp_path_factory.mktemp("report") / "a run",
    )
    arms = {"flat": agent.with_settings(weight=0), NAME: agent}
    return out, evaluate(
        arms, "tworoom-crossroom", windows=10, image_size=32, explain=True, gif_windows=0, out=out
    )


@pytest.fixture(params=[360, 1400])
def page(request, run):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(viewport={"width": request.param, "height": 800}, offline=True).new_page()
        faults, asked = [], []
        for event in ("pageerror", "dialog", "requestfailed"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda one: asked.append(one.url))
        page.goto((run[0] / "report.html").as_uri())
        yield page
        assert not faults and all(url.startswith("file:") for url in asked)
        browser.close()


def test_it_fits_the_screen_and_names_stay_text(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("#grid th").all_inner_texts()[-1] == NAME
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True]


def test_the_filters_keep_the_windows_that_they_name(page, run):
    outcomes = run[1].conditions[0]["outcomes"]
    pairs = list(enumerate(zip(outcomes["flat"]["success"], outcomes[NAME]["success"], strict=True)))
    for choice, keeps in {"failures": lambda a, b: not (a and b), "disagree": lambda a, b: a != b}.items():
        page.select_option("#filter", choice)
        expected = [str(window) for window, pair in pairs if keeps(*pair)]
        assert 0 < len(expected) < 10 and page.locator("#grid td:first-child").all_inner_texts() == expected


def test_a_click_plays_a_failure_with_its_cause_its_plans_and_its_replay(page, run):
    flat = run[1].conditions[0]["outcomes"]["flat"]
    window = flat["success"].index(False)
    page.locator("#grid tr").nth(window + 1).locator("button").nth(2).click()
    expect(page.locator("#facts")).to_contain_text(flat["failure"][window])
    expect(page.locator("#replay")).to_contain_text(f"windows=[{window}]")
    expect(page.locator("#step")).not_to_have_text("step 0")
    assert page.locator("#plans tr").count() == 7 and page.locator("#goal").is_visible()
    assert page.evaluate("player.getBoundingClientRect().right <= innerWidth")
