"""Times an agent and its export beside LeRobot's policies, each on one thread in a process of its own.

Usage, on Linux, with a Python that has lerobot[diffusion]: python tools/export_speed.py PYTHON [AGENT]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Step = Callable[[np.ndarray, np.ndarray], object]
STEPS = 300
# Those of `lerobot/diffusion_pusht`. ACT has LeRobot's defaults, which execute all 100 actions of a chunk.
DIFFUSION = {"horizon": 16, "n_action_steps": 8, "crop_shape": (84, 84), "use_group_norm": True}


def exported(file: str, folder: Path, _: str) -> tuple[Step, int]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / file, options)
    about, rng = json.loads(session.get_modelmeta().custom_metadata_map["tempo"]), np.random.default_rng(0)
    given = {"goal": np.zeros((0, 0, 0, 3), np.uint8), "memory": np.zeros(0, np.float32)}

    def step(frame: np.ndarray, place: np.ndarray) -> None:
        noise = rng.standard_normal(about["noise"], np.float32)
        _, given["memory"] = session.run(None, {**given, "pixels": frame, "agent_pos": place, "noise": noise})

    return step, about["block"]


def in_torch(_: Path, name: str) -> tuple[Step, int]:
    from tempo_agents import TempoAgent

    agent = TempoAgent.from_pretrained(name, device="cpu")
    return lambda frame, place: agent.act({"pixels": frame, "agent_pos": place}), agent.decider.block


def lerobots(kind: str, **settings: Any) -> tuple[Step, int]:
    import torch
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.factory import get_policy_class, make_policy_config

    seen = {
        "observation.image": PolicyFeature(FeatureType.VISUAL, (3, 96, 96)),
        "observation.state": PolicyFeature(FeatureType.STATE, (2,)),
    }
    features = {
        "input_features": seen,
        "output_features": {"action": PolicyFeature(FeatureType.ACTION, (2,))},
    }
    config = make_policy_config(kind, **features, device="cpu", pretrained_backbone_weights=None, **settings)
    policy = get_policy_class(kind)(config).eval()

    def step(frame: np.ndarray, place: np.ndarray) -> None:
        values = torch.from_numpy(frame).permute(2, 0, 1)[None] / 255, torch.from_numpy(place)[None] / 512
        policy.select_action(dict(zip(seen, values, strict=True)))

    return step, config.n_action_steps


# Each with whether it needs LeRobot, and the decisions that are timed after the first.
POLICIES: dict[str, tuple[Callable[[Path, str], tuple[Step, int]], bool, int]] = {
    "exported": (partial(exported, "agent.onnx"), False, 300),
    "exported, prior alone": (partial(exported, "alone.onnx"), False, 300),
    "in torch": (in_torch, False, 300),
    "ACT": (lambda *_: lerobots("act"), True, 15),
    "Diffusion Policy": (lambda *_: lerobots("diffusion", **DIFFUSION), True, 2),
}


def time_one(policy: str, folder: Path, name: str) -> None:
    build, _, decisions = POLICIES[policy]
    (step, actions), episode, seconds = build(folder, name), dict(np.load(folder / "episode.npz")), []
    for row in np.arange((1 + decisions) * actions) % STEPS:
        began = time.perf_counter()
        step(episode["pixels"][row], episode["agent_pos"][row])
        seconds.append(time.perf_counter() - began)
    times = 1000 * np.reshape(seconds, (-1, actions))[1:]
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))
    print(json.dumps([times.mean(), np.median(times[:, 0]), times.max(), int(peak) * 1024 / 1e6]))


def main(lerobot: str, name: str = "best/gympusht") -> None:
    import gymnasium as gym

    from tempo_agents import TempoAgent
    from tempo_agents.cli import run_command

    with tempfile.TemporaryDirectory() as folder, gym.make("tempo/GymPushT-v0") as env:
        agent, seen = TempoAgent.from_pretrained(name), [env.reset(seed=0)[0]]
        while len(seen) < STEPS:
            seen.append(env.step(agent.act(seen[-1]))[0])
        frames, places = (np.stack([one[key] for one in seen]) for key in ("pixels", "agent_pos"))
        np.savez(Path(folder, "episode.npz"), pixels=frames, agent_pos=places.astype(np.float32))
        run_command(["export", "--model", name, "--out", f"{folder}/agent.onnx"])
        agent.with_settings(rollouts=0, stay=False).save_pretrained(f"{folder}/alone")
        run_command(["export", "--model", f"{folder}/alone", "--out", f"{folder}/alone.onnx"])
        print("| policy | ms an action | times the export's | median decision, ms | slowest, ms | peak MB |")
        print("|---" * 6 + "|")
        ours = None
        for policy, (_, theirs, _) in POLICIES.items():
            command = [lerobot if theirs else sys.executable, __file__, "--one", policy, folder, name]
            said = subprocess.check_output(command, env={**os.environ, "OMP_NUM_THREADS": "1"}, text=True)
            each, median, slowest, peak = json.loads(said.splitlines()[-1])
            ratio = each / (ours := ours or each)
            print(f"| {policy} | {each:.2f} | {ratio:.1f} | {median:.1f} | {slowest:.1f} | {peak:.0f} |")


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        time_one(sys.argv[2], Path(sys.argv[3]), sys.argv[4])
    else:
        main(*sys.argv[1:])
