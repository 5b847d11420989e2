import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

ROOT = Path(__file__).parent.parent
QUICK = {"samples": 40, "iterations": 4, "elites": 8}
ROBOT_COLUMNS = ["front", "side", "joints", "action-joints"]
QUICK_FLAGS = [word for name, value in QUICK.items() for word in (f"--{name}", str(value))]


def starts(count, env_id="tempo/TwoRoom-crossroom-v0", **keywords):
    """The first frames and the goals of the first `count` windows."""
    with gym.make(env_id, **{"image_size": 32, **keywords}) as env:
        resets = [env.reset(seed=window) for window in range(count)]
    return np.stack([frame for frame, _ in resets]), np.stack([info["goal"] for _, info in resets])


def window_of(env):
    return env.get_wrapper_attr("window")


def replay_expert(env):
    """Whether the present window's expert actions reach its goal."""
    for action in window_of(env).actions:
        _, reward, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return terminated and reward == 1 and info["success"]
    return False


def interrupt_call(monkeypatch, owner, name, number):
    """Make the `number`th call of `owner.name` raise KeyboardInterrupt. Returns the list of calls made."""
    original, calls = getattr(owner, name), []

    def interrupted(*args, **kwargs):
        calls.append(args)
        if len(calls) == number:
            raise KeyboardInterrupt
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, interrupted)
    return calls


def python(program, *arguments, keep_graphics=False, **variables):
    """Run a program in a process of its own, by default without this one's choice of graphics."""
    kept = {k: v for k, v in os.environ.items() if keep_graphics or not k.endswith(("_GL", "GL_PLATFORM"))}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, env=kept | variables, capture_output=True, text=True, check=False)
