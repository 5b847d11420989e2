"""What a release promises, and the program that records it.

To pin a release, run this file with that release installed: python tests/release/pinning.py FOLDER CHECKOUT
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import torch

from tempo_agents import TempoAgent, evaluate
from tempo_agents.adaptation import TunedEncoder
from tempo_agents.adaptation.corrections import Correction
from tempo_agents.cli import COMMANDS, main
from tempo_agents.pretrained.names import NAMES
from tempo_agents.world_models.recipe import Recipe
from tempo_agents.world_models.training import train_world_model
from tempo_datasets import open_dataset
from tempo_datasets.frames import resize

from outside_lab.own import robot_recording, seen_at

STANDALONE = ("README.md", "extending.md", "tutorial.md", "robot.md", "reports.md")  # need no files
SEARCH = {"samples": 60, "iterations": 4, "elites": 8}
BLURRED = {"shift": "blur", "severity": 5}
PLAIN = {"route": False, "adapt": False}
ARMS = {
    "flat": ({**PLAIN, "weight": 0}, {}),
    "TEMPO": (PLAIN, {}),
    "fast": ({**PLAIN, "preset": "fast", "execute": 2}, {}),
    "route": ({**PLAIN, "route": True}, {}),
    "adapt": ({**PLAIN, "adapt": True}, BLURRED),
}


def named(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def parameters(function):
    """Each as its name, its kind, and its default if that is a plain value."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []

    def default(value):
        plain = isinstance(value, int | float | str | None)
        return "required" if value is inspect.Parameter.empty else repr(value) if plain else "optional"

    return [f"{one.name} {one.kind.name} {default(one.default)}" for one in found]


def members(thing):
    """The parameters of a function, or of a class and of each member that the reference shows."""
    found = {"": parameters(thing)}
    if dataclasses.is_dataclass(thing):
        found |= {field.name: [] for field in dataclasses.fields(thing)}
    for kind in thing.__mro__ if inspect.isclass(thing) else ():
        for name in vars(kind) if kind.__module__.startswith("tempo_") else ():
            if (name == "__call__" or not name.startswith("_")) and inspect.getdoc(vars(kind)[name]):
                found[name] = parameters(getattr(thing, name))
    return found


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    return sorted(set(re.findall(r"^\W{1,3}(--[a-z][a-z0-9-]*)", text.getvalue(), re.MULTILINE)))


def outcomes(folder, arm):
    settings, shift = ARMS[arm]
    agent = TempoAgent.from_pretrained(folder, device="cpu", **settings)
    results = evaluate({arm: agent}, "tworoom-crossroom", windows=5, image_size=32, **shift)
    with gym.make("tempo/TwoRoom-crossroom-v0", image_size=32, **shift) as env:
        frame, info = env.reset(seed=0)
    plan = agent.plan(frame, info["goal"]).astype(float).round(5).ravel().tolist()
    found = results.conditions[0]["outcomes"][arm]
    return {"success": found["success"], "steps": found["steps"], "plan": plan}


def robot_actions(folder, **settings):
    agent, place, actions = TempoAgent.from_pretrained(folder, device="cpu", **settings), [2.3, 2.7], []
    for _ in range(12):
        actions += (place := agent.act(seen_at(place), seen_at([2.5, 2.5]))).astype(float).round(5).tolist()
    return actions


def shipped_outcomes(name):
    agent = TempoAgent.from_pretrained(name, device="cpu")
    found = evaluate({name: agent}, name.split("/")[1], windows=3, **agent.env_kwargs).conditions[0][
        "outcomes"
    ]
    return {kind: found[name][kind] for kind in ("success", "steps")}


def pin(out, checkout):
    """An agent with a prior, several sensors and corrections, and all that the manual shows."""
    data = open_dataset(robot_recording(), ["front", "side", "joints", "action-joints"])
    recipe = Recipe(steps=100, batch_size=16, model_image_size=16, predictor_width=16)
    fit = {"steps": 30, "kappa": 10, "max_gap": 30, "horizon": 2, "execute": 1, "metric_width": 16, **SEARCH}
    agent = TempoAgent.fit(
        model := train_world_model(data, "model", recipe), data, prior=True, adapt=True, **fit
    )
    background = torch.from_numpy(resize(next(data.read([0])).frames, model.image_size)).median(0).values
    corrected = TunedEncoder(model, False, Correction(background, ("flat_field",)))
    parts = dataclasses.replace(agent.parts, encoder=corrected)
    TempoAgent(parts, agent.settings, agent.device).save_pretrained(out / "agent")

    pages = {
        path.name: path.read_text("utf-8") for path in [checkout / "README.md", *checkout.glob("docs/*.md")]
    }
    examples = {name: re.findall(r"```python\n(.*?)```", text, re.DOTALL) for name, text in pages.items()}
    commands = [*COMMANDS, "train --size full", "train --size patch"]
    promised = {
        "names": {path: members(named(path)) for path in re.findall(r"::: (\S+)", pages["api.md"])},
        "flags": {command: flags(command) for command in commands},
        "ids": sorted(one for one in gym.registry if re.match(r"tempo/(?!.*Puck)", one)),
        "agents": NAMES,
        "examples": {name: blocks for name, blocks in sorted(examples.items()) if name in STANDALONE},
        "actions": [robot_actions(out / "agent", prior=prior) for prior in (True, False)],
        "shipped": {name: shipped_outcomes(name) for name in ("best/pusht", "best/tworoom")},
    }
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in promised.items())
    (out / "promised.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder, checkout = (Path(one).resolve() for one in sys.argv[1:])
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        pin(folder, checkout)
