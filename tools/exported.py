"""An agent and its export on the same episodes, with other noise: `python tools/exported.py gympusht`."""

import json
from typing import Any

import numpy as np
import onnxruntime
import torch
import tyro

from tempo_agents import TempoAgent, evaluate
from tempo_agents.experiments.statistics import paired_difference, success_rate
from tempo_agents.export.file import exported


class Exported:
    """An arm that runs the file, one env at a time."""

    def __init__(self, agent: TempoAgent) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(exported(agent.decider).SerializeToString(), options)
        self._about = json.loads(self._session.get_modelmeta().custom_metadata_map["tempo"])
        self.env_kwargs, self._rng = agent.env_kwargs, np.random.default_rng(0)

    def reset(self) -> None:
        self._memories: dict[int, np.ndarray] = {}

    def act(self, obs: Any, goal: np.ndarray, done: np.ndarray) -> np.ndarray:
        about, seen = self._about, obs if isinstance(obs, dict) else {"pixels": obs}
        actions = np.zeros((len(goal), len(about["actions"]["mean"])), np.float32)
        for env in np.flatnonzero(~done).tolist():
            given = {name: seen[name][env] for name in about["cameras"]}
            given |= {name: np.float32(seen[name][env]) for name in about["vectors"]}
            given["goal"] = goal[:0] if about["has_goal"] else goal[env : env + 1]
            given["memory"] = self._memories.get(env, np.zeros(0, np.float32))
            given["noise"] = self._rng.standard_normal(about["noise"], np.float32)
            actions[env], self._memories[env] = self._session.run(None, given)
        return actions


def main(task: str, /, windows: int = 100, first_window: int = 5000) -> None:
    agent = TempoAgent.from_pretrained(f"best/{task}", device="cpu")
    arms: dict[str, Any] = {"agent": agent, "export": Exported(agent)}
    results = evaluate(arms, task, windows=range(first_window, first_window + windows), **agent.env_kwargs)
    ours, theirs = (results.conditions[0]["outcomes"][name]["success"] for name in arms)
    rates, gap = (f"{success_rate(one).value:.0f}" for one in (ours, theirs)), paired_difference(theirs, ours)
    print(f"| {task} | {windows} | {' | '.join(rates)} | {gap.value:+.0f} [{gap.low:.1f}, {gap.high:.1f}] |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    tyro.cli(main)
