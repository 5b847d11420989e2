"""The report in a real browser: Chromium, found on PATH."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tempo_agents import TempoAgent, evaluate
from tempo_agents.cli import main
from tempo_agents.experiments.failures import CAUSES

from helpers import QUICK, QUICK_FLAGS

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


def test_it_opens_with_the_winner_and_explains_its_terms_and_causes(page):
    expect(page.locator("h1 + .answer")).to_contain_text("of 10 goals reached")
    assert {"window", "flat", "vs", *CAUSES} <= set(page.locator("dt").all_inner_texts())


def test_a_scrolled_table_keeps_its_first_column(page):
    first = page.locator("td").first
    before = first.bounding_box()["x"]
    page.evaluate("document.querySelector('.scroll').scrollLeft = 300")
    assert first.bounding_box()["x"] == before


def test_the_player_pauses_and_copies_its_command(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator("#grid td:nth-child(4) .missed").first.click()
    page.click("#pause")
    step = page.inner_text("#step")
    page.wait_for_timeout(500)
    assert page.inner_text("#step") == step
    page.click("#pause")
    expect(page.locator("#step")).not_to_have_text(step)
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == page.inner_text("#replay") and "explain=True" in copied


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    """Two conditions, with episodes of 15 plans."""
    out = tmp_path_factory.mktemp("report") / "shifts"
    flags = "--shift door_moved --windows 2 --budget 75 --execute 1 --hold --explain --image-size 32"
    assert main(["shifts", *flags.split(), "--skip", "flat", *QUICK_FLAGS, "--out", str(out)]) == 0
    return (out / "report.html").as_uri()


def test_after_back_the_menus_name_what_the_grid_shows(page, shifted):
    page.goto(shifted)
    page.select_option("#condition", index=1)
    page.locator("a img").first.click()
    page.wait_for_url("**/curves.png")  # going back sooner would abort its request
    page.go_back()
    page.locator("#grid td:last-child button").first.click()
    assert ("door_moved" in page.input_value("#condition")) == ("door_moved" in page.inner_text("#replay"))


def test_the_table_of_plans_has_the_last_one_and_says_what_it_leaves_out(page, shifted):
    page.goto(shifted)
    page.locator("#grid td:last-child button").first.click()
    expect(page.locator("#plans-note")).to_contain_text("12 of its 15 plans")
    expect(page.locator("#plans tr:first-child td").last).to_have_text("70")


def test_the_links_of_a_moved_sweep_lead_to_its_episodes(page, in_tmp):
    assert (
        main(["sweep", "--set", "iterations=1", "--seeds", "0", "--windows", "1", "--where", "inline"]) == 0
    )
    shutil.move("runs/sweep", "moved")
    shutil.rmtree("runs")
    page.goto((in_tmp / "moved/report.html").as_uri())
    page.locator("li a").click()
    page.locator("#grid td:last-child button").first.click()
    page.wait_for_load_state("networkidle")
    assert page.locator("#goal").is_visible()
