import os
import sys
import uuid
from importlib.util import find_spec

import pytest
import submitit  # noqa: F401  (imported during a test, it would close the captured stream that absl logs to)
import torch
from hypothesis import settings

from tempo_agents import TempoAgent
from tempo_agents.world_models.recipe import Recipe
from tempo_agents.world_models.training.compact import train_world_model
from tempo_datasets import open_dataset
from tempo_envs.collection import Collection, collect

from helpers import QUICK, ROBOT_COLUMNS
from outside_lab.own import robot_recording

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


@pytest.fixture(scope="session")
def robot(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("robot"), open_dataset(robot_recording(), ROBOT_COLUMNS)
    model = train_world_model(data, folder / "model", Recipe(steps=250, batch_size=32, model_image_size=16))
    TempoAgent.fit(
        model, data, steps=30, kappa=10, max_gap=30, horizon=2, execute=1, **QUICK
    ).save_pretrained(folder / "agent")
    return TempoAgent.from_pretrained(folder / "agent", device="cpu")
