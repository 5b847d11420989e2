"""What has to be set before MuJoCo or Mesa is loaded, for our tasks and for anyone's."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec


def prepare_graphics() -> None:
    """On Linux, draw with no screen, and stay safe to fork and to train in."""
    if sys.platform != "linux":
        return
    os.environ.setdefault("MUJOCO_GL", "egl")
    if not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:  # or pygame prints an error for each env
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    # A forked worker would wait forever for Mesa's threads: those that draw, and the one that caches shaders.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    os.environ.setdefault("MESA_SHADER_CACHE_DISABLE", "true")
    if find_spec("triton"):  # torch's optimisers import it, and it crashes if Mesa's LLVM is loaded first
        import_module("triton")
