"""The tasks that need the mujoco extra. MuJoCo picks its graphics at its import, so they are set here."""

import sys
from importlib import reload
from importlib.util import find_spec

from tempo_datasets.errors import InputError
from tempo_envs.graphics import prepare_graphics

NO_GRAPHICS = (
    "MuJoCo cannot draw: {}. On Debian or Ubuntu, run: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri"
)
INSTALL = 'pip install ".[mujoco]"'
if sys.version_info >= (3, 13):  # see the extra in pyproject.toml
    INSTALL += ' && pip install --no-deps "dm-control<1.1" "ogbench<1.3"'

if not all(map(find_spec, ("mujoco", "dm_control", "ogbench"))):
    raise InputError(f"This task needs the mujoco extra. In a clone, run: {INSTALL}")
prepare_graphics()
try:
    imported_before = "mujoco" in sys.modules
    import mujoco

    if imported_before:  # it then picked GLFW, which aborts the process where there is no screen
        reload(sys.modules[mujoco.Renderer.__module__].gl_context)
except (AttributeError, ImportError, OSError, RuntimeError) as error:
    raise InputError(NO_GRAPHICS.format(error)) from error
