import os
import sys
import uuid
from importlib.util import find_spec

import pytest
import torch
from hypothesis import settings

from tempo_agents import TempoAgent
from tempo_envs.collection import Collection, collect

from helpers import QUICK

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")

# Two workers run the tests, and more threads than cores slow both down.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

# From Python 3.13 on, the test extra cannot bring what the MuJoCo tasks need: see docs/environments.md.
NO_MUJOCO_TASKS = sys.version_info >= (3, 13) and not all(map(find_spec, ("dm_control", "ogbench")))
collect_ignore = [f"envs/test_{one}.py" for one in ("ant", "manipulation", "mujoco_tasks")] * NO_MUJOCO_TASKS


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if NO_MUJOCO_TASKS and report.failed and "needs the mujoco extra" in str(error := call.excinfo.value):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], str(error))
    return report


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """40 TwoRoom episodes."""
    return collect("tworoom", tmp_path_factory.mktemp("data") / "tworoom.h5", Collection(40), workers=1)


@pytest.fixture
def agent():
    return TempoAgent.from_pretrained("lewm/tworoom", device="cpu", **QUICK)


@pytest.fixture
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def tempo_home(tmp_path_factory, monkeypatch):
    """No test reads or fills the user's cache."""
    home = tmp_path_factory.getbasetemp() / "homes" / uuid.uuid4().hex
    monkeypatch.setenv("TEMPO_HOME", str(home))
    return home
