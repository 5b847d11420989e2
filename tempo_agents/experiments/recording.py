"""Rollouts with what a report shows of them: the frames that the agent saw, and the inside of its plans."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from tempo_agents.agent import TempoAgent
from tempo_agents.experiments.failures import Outcome, cause_of, outcomes_of
from tempo_agents.experiments.rollouts import Agent, Rollout
from tempo_datasets.frames import resize

SIDE, MOST_FRAMES, MOST_PLANS, QUALITY = 96, 40, 12, 80


class Recorder:
    """Watches one batch of an arm's episodes. Use it as a context, around their rollout."""

    def __init__(self, agent: Agent, budget: int, stride: int, explain: bool) -> None:
        self._agent = agent if explain and isinstance(agent, TempoAgent) else None
        self._every, self._step = stride * -(-budget // (stride * MOST_FRAMES)), 0
        self._shown: dict[int, dict[int, np.ndarray]] = {}  # by env, and then by step
        self._seen: dict[int, list[tuple[torch.Tensor, np.ndarray]]] = {}  # each block's latent and frame
        self._ended: set[int] = set()

    def __enter__(self) -> "Recorder":
        if self._agent:
            self._agent.keeps_decisions = True
        return self

    def __exit__(self, *_: object) -> None:
        if self._agent:
            self._agent.keeps_decisions = False

    def __call__(self, frames: np.ndarray, goals: np.ndarray, done: np.ndarray) -> None:
        self._goals = goals
        for env in set(range(len(frames))) - self._ended:
            if done[env] or self._step % self._every == 0:
                self._shown.setdefault(env, {})[self._step] = resize(frames[env], SIDE).copy()
            if self._agent and self._step % self._agent.world_model.action_block == 0:
                seen = self._agent.encode(frames[env])[0], resize(frames[env], SIDE).copy()
                self._seen.setdefault(env, []).append(seen)
        self._ended.update(np.flatnonzero(done).tolist())
        self._step += 1

    def add_to(self, rollouts: Sequence[Rollout]) -> None:
        """Give each its film, and with `explain` its plans and the cause of a failure."""
        for env, rollout in enumerate(rollouts):
            strip = [resize(self._goals[env], SIDE), *self._shown[env].values()]
            rollout["film"] = {"steps": list(self._shown[env]), "frames": _jpeg([strip])}
            if agent := self._agent:
                latents = torch.stack([latent for latent, _ in self._seen[env]])
                outcomes = outcomes_of(agent, agent.decisions[env], latents)
                rollout["failure"] = None if rollout["success"] else cause_of(agent, outcomes)
                if outcomes:
                    picks = np.linspace(0, len(outcomes) - 1, min(len(outcomes), MOST_PLANS)).round()
                    rollout["film"] |= self._plans(agent, env, [outcomes[int(one)] for one in picks])
                    rollout["film"]["plans_made"] = len(agent.decisions[env])

    def _plans(self, agent: TempoAgent, env: int, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        """Rows of pictures: where each plan really ended, the batch's nearest frame, and the decoded one."""
        latents, frames = zip(*(seen for episode in self._seen.values() for seen in episode), strict=True)
        imagined, block = torch.stack([one.latent for one in outcomes]), agent.world_model.action_block
        rows = {
            "real frame": [self._seen[env][one.step // block + one.blocks][1] for one in outcomes],
            "nearest real frame to the imagined latent": [
                frames[row] for row in torch.cdist(imagined, torch.stack(latents)).argmin(1).tolist()
            ],
        }
        if decoder := agent.parts.decoder:
            rows["imagined frame"] = list(resize(decoder.frames(imagined), SIDE))
        plans = [[one.step, one.before, one.imagined, one.realised] for one in outcomes]
        return {"plans": plans, "rows": list(rows), "imagined": _jpeg(list(rows.values()))}


def _jpeg(rows: Sequence[Sequence[np.ndarray]]) -> str:
    """As text, so that a rollout stays JSON."""
    Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(
        file := io.BytesIO(), "JPEG", quality=QUALITY
    )
    return base64.b64encode(file.getvalue()).decode()
