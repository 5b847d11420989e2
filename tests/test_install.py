"""The demo and the tutorial from an installed package: outside the checkout, with no network."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT

NO_NETWORK = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("network use:", event, arguments, file=sys.stderr)
        os._exit(3)

sys.addaudithook(refuse)
"""
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def run(*command, **keywords):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_demo(source, tmp_path):
    if source == "wheel":
        run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
        assert requirement.stat().st_size <= 64_000_000
    else:
        repo = shutil.copytree(
            ROOT, tmp_path / "repo", ignore=shutil.ignore_patterns(".*", "runs", "site", "*venv")
        )
        shutil.copy(ROOT / ".gitignore", repo)
        git = [
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ]
        for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            run(*git, *step, cwd=repo)
        requirement = f"git+{repo.as_uri()}"
    site = tmp_path / "site"
    run(*PIP, "install", *OFFLINE, "--target", site, requirement)
    assert {path.name for path in site.iterdir() if not path.name.endswith("-info")} == {
        "bin",
        "tempo_agents",
        "tempo_datasets",
        "tempo_envs",
    }

    (site / "sitecustomize.py").write_text(NO_NETWORK)
    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert str(site) in run(
        sys.executable, "-c", "import tempo_agents; print(tempo_agents.__file__)", **outside
    )
    table = run(shutil.which("tempo", path=site / "bin"), "demo", "--windows", "1", **outside)
    assert all(arm in table for arm in ("do-nothing", "random", "flat", "TEMPO"))
    assert (tmp_path / "runs/demo/tworoom-crossroom-150-steps.gif").stat().st_size > 1000
    assert (tmp_path / "runs/demo/report.html").exists()
    if source == "wheel":
        tutorial = "".join(
            re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.DOTALL)
        )
        smaller, changes = re.subn(r"WINDOWS = .*", "WINDOWS = 40, 100, 3", tutorial)
        table = run(sys.executable, "-c", smaller, **outside)
        assert changes == 1 and all(
            f"\n  {arm} " in table for arm in ("TEMPO", "quasimetric", "linear", "flat")
        )
