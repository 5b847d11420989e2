"""Checking that RoboCasa can run here, and saying what to install if it cannot."""

import contextlib
import inspect
import io
import logging
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from tempo_datasets.errors import InputError

EXTRA = 'pip install ".[robocasa]"'
ROBOSUITE = "pip install --no-deps --force-reinstall git+https://github.com/ARISE-Initiative/robosuite"
ROBOCASA = "pip install --no-deps git+https://github.com/robocasa/robocasa"
ASSETS = "python -m robocasa.scripts.download_kitchen_assets"
ASSET_FOLDERS = ("textures", "fixtures/sinks", "objects/objaverse", "objects/lightwheel")


def missing_assets(what: object) -> InputError:
    return InputError(f"RoboCasa's assets lack {what}. They are a 10 GB download. Run: {ASSETS}")


@cache
def require_robocasa() -> None:
    if not all(map(find_spec, ("robocasa", "robosuite", "mujoco", "ogbench"))):
        raise InputError(
            "This task needs RoboCasa, which is not on PyPI and pins numpy and mujoco. In a clone, and in a "
            "virtual environment of its own, run:\n  " + "\n  ".join([EXTRA, ROBOSUITE, ROBOCASA, ASSETS])
        )
    # They warn of robots and devices that we don't use, and log a line at every reset.
    logging.getLogger("robosuite_logs").addFilter(lambda record: record.levelno >= logging.ERROR)
    try:
        import_module("tempo_envs.tasks.mujoco_tasks")  # which picks the graphics
        with contextlib.redirect_stdout(io.StringIO()):
            robocasa = import_module("robocasa")
    except (AssertionError, ImportError) as error:  # it asserts its pins
        raise InputError(f"RoboCasa does not import: {error}. In a clone, run: {EXTRA}") from error
    if not hasattr(robocasa, "models"):
        raise InputError(f"A folder named robocasa is in the way, or it is not installed. Run: {ROBOCASA}")
    base = import_module("robosuite.environments.base").MujocoEnv
    if "load_model_on_init" not in inspect.signature(base.__init__).parameters:
        raise InputError(f"RoboCasa needs a newer robosuite than PyPI's 1.5.2. Run: {ROBOSUITE}")
    assets = Path(robocasa.models.assets_root)
    if absent := [folder for folder in ASSET_FOLDERS if not (assets / folder).is_dir()]:
        raise missing_assets(f"{', '.join(absent)} in {assets}")
