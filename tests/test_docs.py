"""The code in the README, the manual and the notebook runs, and their figures are the measured ones."""

import ast
import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
import shlex

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from tempo_agents.cli import COMMANDS, main
from tempo_agents.pretrained.names import NAMES, TASKS

from helpers import QUICK_FLAGS, ROOT, window_of

README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


def run_blocks(page):
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    return names


def test_the_readmes_code(in_tmp):
    assert run_blocks(README)["reached"] >= 8


def test_the_readmes_commands():
    demo, test = (block.strip() for block in blocks(README, "sh")[:2])
    assert demo.endswith("tempo demo") and f"\n{test}\n" in text_of(ROOT / ".ci/run")
    named = {
        name for page in PAGES for name in re.findall(r"(?:`|^)tempo (\w+)", text_of(page), re.MULTILINE)
    }
    assert named == set(COMMANDS)


def test_the_readme_lists_every_task_and_the_agents_that_ship():
    section = text_of(README).split("## Tasks and agents")[1].split("## ")[0]
    rows = [
        [re.findall(r"`([\w-]+)`", cell) for cell in line.split("|")[1:3]]
        for line in section.splitlines()
        if line.startswith("| `")
    ]
    assert sorted(task for tasks, _ in rows for task in tasks) == sorted(TASKS)
    assert {f"{kind}/{task}" for tasks, kinds in rows for task in tasks for kind in kinds} == set(NAMES)


def test_the_examples_of_extending_it(in_tmp, capsys):
    page = ROOT / "docs/extending.md"
    _, *ours = blocks(page, "python")  # the first is an ordinary Gymnasium env
    assert all(len(block.splitlines()) < 15 for block in ours)
    run_blocks(page)
    rates = dict(re.findall(r"^  (\S+) .*?([\d.]+) \[", capsys.readouterr().out, re.MULTILINE))
    assert all(
        float(rates[arm]) >= 80
        for arm in ("mine", "TEMPO", "nearest", "encoder", "subgoals", "metric", "search")
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_tables_are_those_of_the_committed_csv():
    tool = runpy.run_path(str(ROOT / "tools/tables.py"))
    for page in tool["PAGES"]:
        assert "| random |" in text_of(page) and tool["filled"](text_of(page)) == text_of(page)


@pytest.mark.slow
def test_the_notebook(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks/demo.ipynb", as_version=4)
    source = "".join(cell.source for cell in notebook.cells)
    assert "WINDOWS = 30" in source
    for cell in notebook.cells:
        cell.source = cell.source.replace("WINDOWS = 30", "WINDOWS = 2")
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert all(arm in printed for arm in ("do-nothing", "random", "flat", "TEMPO"))
    assert {"image/gif", "image/png"} <= {kind for output in outputs for kind in output.get("data", {})}


def test_the_example_of_explain(capsys):
    assert run_blocks(ROOT / "docs/reports.md")["why"].frames.shape == (5, 32, 32, 3)


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("options", r"route icem"),
        ("method", r"\d+\.\d+ \[.+\]"),
        ("environments", r"\(224, 224, 3\) \(224, 224, 3\) \d+"),
        ("benchmarks", r"\(96, 96, 3\) \(96, 96, 3\)"),
    ],
)
def test_the_first_example_of_a_page(page, printed, capsys):
    run_blocks(ROOT / f"docs/{page}.md")
    assert re.fullmatch(printed, capsys.readouterr().out.splitlines()[-1])


def test_the_examples_of_goals():
    names = run_blocks(ROOT / "docs/goals.md")
    assert names["action"].any() and len(names["agent"].goal.goals) == 2
    # The car is black, and the flag stands on the right.
    start, goal = (np.argwhere(one.max(-1) < 30)[:, 1] for one in (names["frame"], names["info"]["goal"]))
    assert np.median(start) < 112 < 180 < np.median(goal)


def test_the_examples_of_the_reference():
    finder, runner, shown = doctest.DocTestFinder(), doctest.DocTestRunner(), set()
    for path in re.findall(r"^::: (\S+)$", text_of(ROOT / "docs/api.md"), re.MULTILINE):
        for test in finder.find(pkgutil.resolve_name(path)):
            if test.examples:
                assert not runner.run(test).failed, test.name
                shown.add(test.name)
    assert shown >= {"TempoAgent", "Controller", "Settings", "AnyOf", "evaluate"}


def test_no_example_imports_from_the_tests():
    ours = {path.stem for path in (ROOT / "tests").rglob("*")}
    code = "".join(
        block for page in PAGES for language in ("python", "py") for block in blocks(page, language)
    )
    assert not ours & set(re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE))


def test_every_public_class_and_function_says_what_it_is_and_is_in_the_reference():
    listed = set(re.findall(r"^::: \S+\.(\w+)$", text_of(ROOT / "docs/api.md"), re.MULTILINE))
    packages = ["tempo_agents", "tempo_envs", "tempo_datasets"]
    parts = ["adaptation", "metric", "planning", "prior", "subgoals", "swm", "world_models"]
    packages += [f"tempo_agents.{one}" for one in parts]
    for package in map(importlib.import_module, packages):
        for thing in (getattr(package, name) for name in package.__all__):
            if inspect.isclass(thing) or inspect.isfunction(thing):
                definition = ast.parse(inspect.getsource(thing)).body[0]
                assert ast.get_docstring(definition) and thing.__name__ in listed, thing


def test_the_control_loop_of_the_walk_through_ends_at_its_goal():
    names = run_blocks(ROOT / "docs/robot.md")
    simulator, window = names["robot"].unwrapped, window_of(names["robot"])
    assert (
        simulator.error(simulator.state(), window.goal.state)
        < 32
        < simulator.error(window.start.state, window.goal.state)
    )


def test_the_env_of_the_walk_through_is_the_examples():
    registering, _ = blocks(ROOT / "docs/own-env.md", "py")
    code = [line for line in registering.splitlines() if not line.startswith("def ")]
    assert set(code) <= set(text_of(ROOT / "examples/outside_envs.py").splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("page", ["evaluation", "reports", "reproducing"])
def test_the_first_command_of_a_page_runs(page, in_tmp):
    _, *words = shlex.split(blocks(ROOT / f"docs/{page}.md", "sh")[0].splitlines()[0], comments=True)
    assert main([*words, *QUICK_FLAGS, *["--dry-run"] * (page == "reproducing")]) == 0
