"""The `Controller` in real time, beside the loop that waits for each plan."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tqdm import trange

from tempo_agents.agent import TempoAgent
from tempo_agents.control import Controller
from tempo_agents.experiments.benchmarks.measures import Row
from tempo_agents.experiments.statistics import paired_difference

AGENT, ENV_ID, PERIOD, PROMPT = "lewm/pusht", "tempo/PushT-v0", 0.1, 0.05
CAMERA_NOISE = 5  # of 255, drawn anew at every step


def time_control(windows: range, device: torch.device) -> Iterator[Row]:
    """The blocking loop's env waits for it, and its goal is one photograph. The Controller has neither."""
    agent = TempoAgent.from_pretrained(AGENT, device=device, prior=True)
    runs: dict[str, list[tuple[bool, list[float]]]] = {"act": [], "Controller": []}
    with gym.make(ENV_ID, skip_solved=True) as env, Controller(agent) as controller:
        for window in trange(windows.start, windows.stop, desc="control", disable=None, leave=False):
            agent.reset()
            runs["act"].append(_episode(env, window, agent.act, real_time=False))
            controller.reset()
            runs["Controller"].append(_episode(env, window, controller.step, real_time=True))
            controller.wait()
    blocking = [success for success, _ in runs["act"]]
    for name, episodes in runs.items():
        successes, calls = [one for one, _ in episodes], np.concatenate([times for _, times in episodes])
        value, low, high = paired_difference(successes, blocking)
        yield {
            "loop": name,
            "windows": len(successes),
            "success": 100 * float(np.mean(successes)),
            "difference": f"{value:+.1f} [{low:.1f}, {high:.1f}]" if name != "act" else "",
            "% of steps within 5% of the period": 100 * float((calls <= PROMPT * PERIOD).mean()),
            "longest step, in periods": float(calls.max() / PERIOD),
        }


def _episode(env: gym.Env, window: int, act: Callable[..., Any], real_time: bool) -> tuple[bool, list[float]]:
    rng = np.random.default_rng(window)

    def filmed(frame: np.ndarray) -> np.ndarray:
        return (
            (frame + CAMERA_NOISE * rng.standard_normal(frame.shape, np.float32))
            .clip(0, 255)
            .astype(np.uint8)
        )

    frame, info = env.reset(seed=window)
    goal, calls, over, due = filmed(info["goal"]), [], False, time.perf_counter()
    while not over:
        seen, goal = filmed(frame), filmed(info["goal"]) if real_time else goal
        time.sleep(max(0, (due := due + PERIOD) - time.perf_counter()) * real_time)
        began = time.perf_counter()
        action = act(seen, goal)
        calls.append(time.perf_counter() - began)
        frame, _, terminated, truncated, info = env.step(action)
        over = terminated or truncated
    return info["success"], calls
