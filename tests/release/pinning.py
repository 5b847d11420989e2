"""What a release promises, and the program that records it.

To pin a release, run this file with that release installed: python tests/release/pinning.py FOLDER
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import torch

import tempo_envs
from tempo_agents import TempoAgent, evaluate
from tempo_agents.cli import COMMANDS, main
from tempo_agents.experiments.online import learn_online
from tempo_agents.experiments.results import Results
from tempo_agents.pretrained.names import NAMES

PACKAGES = [
    "tempo_agents",
    "tempo_agents.adaptation",
    "tempo_agents.metric",
    "tempo_agents.planning",
    "tempo_agents.swm",
    "tempo_agents.world_models",
    "tempo_datasets",
    "tempo_envs",
    "tempo_envs.wrappers",
]
NAMED_IN_THE_DOCS = [
    "tempo_agents.experiments.arms:paper_arms",
    "tempo_agents.experiments.diagnostics.diagnosis:Probing",
    "tempo_agents.experiments.diagnostics.diagnosis:diagnose",
    "tempo_agents.experiments.results:Results",
    "tempo_agents.planning.fast:FastCEM",
    "tempo_agents.planning.settings:Settings",
    "tempo_envs.collection:Collection",
    "tempo_envs.collection:collect",
    "tempo_envs.task:Task",
]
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
    module, name = path.split(":")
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
    """The parameters of a function, or of a class and of each public member that we define."""
    found = {"": parameters(thing)}
    for kind in thing.__mro__ if inspect.isclass(thing) else ():
        for name in vars(kind) if kind.__module__.startswith("tempo_") else ():
            if name == "__call__" or not name.startswith("_"):
                found[name] = parameters(getattr(thing, name))
    if dataclasses.is_dataclass(thing):
        found |= {field.name: [] for field in dataclasses.fields(thing)}
    return found


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    return sorted(set(re.findall(r"^\W{1,3}(--[a-z][a-z0-9-]*)", text.getvalue(), re.MULTILINE)))


def attributes(agent):
    return sorted(name for name in dir(agent) if not name.startswith("_"))


def outcomes(folder, arm):
    settings, shift = ARMS[arm]
    agent = TempoAgent.from_pretrained(folder, device="cpu", **settings)
    results = evaluate({arm: agent}, "tworoom-crossroom", windows=5, image_size=32, **shift)
    with gym.make("tempo/TwoRoom-crossroom-v0", image_size=32, **shift) as env:
        frame, info = env.reset(seed=0)
    plan = agent.plan(frame, info["goal"]).astype(float).round(5).ravel().tolist()
    found = results.conditions[0]["outcomes"][arm]
    return {"success": found["success"], "steps": found["steps"], "plan": plan}


def pin(out):
    def tempo(line):
        assert main(line.split()) == 0

    tempo("collect --episodes 10 --workers 1 --out data.h5")
    tempo("train --dataset data.h5 --steps 20 --batch-size 8 --predictor-width 16 --out model")
    agent = TempoAgent.from_pretrained("lewm/tworoom", device="cpu", route=True, adapt=True, **SEARCH)
    learn_online(agent, "tempo/TwoRoom-v0", rounds=1, metric=False, goal_offset=40, **BLURRED)
    assert agent.parts.encoder
    agent.save_pretrained("agent")
    quick = "--model agent --samples 60 --iterations 4 --elites 8 --threads 1"
    tempo(f"evaluate {quick} --windows 4 --route --image-size 32 --gif-windows 0 --out result")
    tempo(f"diagnose {quick} --dataset data.h5 --windows 2 --candidates 5 --offset 25 --out diagnosis")
    model = ("config.json", "model.safetensors")
    kept = ["data.h5", "result/results.json", "diagnosis/diagnosis.json"]
    for name in kept + [f"{folder}/{file}" for folder in ("model", "agent") for file in model]:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(name, out / name)

    paths = [f"{one}:{name}" for one in PACKAGES for name in importlib.import_module(one).__all__]
    commands = [*COMMANDS, "train --size full", "train --size patch"]
    promised = {
        "names": {path: members(named(path)) for path in paths + NAMED_IN_THE_DOCS},
        "agent": attributes(agent),
        "flags": {command: flags(command) for command in commands},
        "ids": sorted(one for one in gym.registry if one.startswith("tempo/")),
        "listed ids": tempo_envs.env_ids(),
        "agents": NAMES,
        "rows": Results.load("result").rows(),
        "outcomes": {arm: outcomes("agent", arm) for arm in ARMS},
    }
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in promised.items())
    (out / "promised.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        pin(folder)
