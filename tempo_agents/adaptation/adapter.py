"""Keeps the agent's own episodes, tunes a copy of the encoder on them, and keeps it only if it helps."""

import logging
from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tempo_agents.adaptation.encoder import TunedEncoder
from tempo_agents.adaptation.tuning import BATCH, Clips, adaptable, tuned_copy, unexplained
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.errors import InputError

logger = logging.getLogger(__name__)
TUNE_EVERY, HOLD_BACK_EVERY = 50, 5  # episodes
MOST_EPISODES, MOST_BYTES = 400, 2**30
NEEDED_GAIN = 0.8  # the copy's held-back error, at most, as a share of the original's
CLEAN_GOALS = 0.8  # the share of goal frames that look more like a goal than like a first frame


class Experience(NamedTuple):
    """One of the agent's own episodes, as frames."""

    frames: Tensor  # (T, H, W, 3), a block apart
    blocks: Tensor  # (T - 1, A)
    goal: Tensor


class Adapter:
    """Keeps an agent's newest episodes, and tunes a copy of the encoder on them every so often."""

    def __init__(self, model: FrozenModel, known: Tensor, seed: int) -> None:
        adaptable(model.model)  # a model that cannot be tuned is refused now, not after 50 episodes
        self._model, self._known, self._seed = model, known, seed
        self.episodes: deque[Experience] = deque(maxlen=MOST_EPISODES)
        self.seen = 0

    @property
    def has_judged(self) -> bool:
        """Whether it has had episodes enough to compare a copy with the original."""
        return self.seen >= TUNE_EVERY

    def add(self, episode: Experience) -> bool:
        """Keep an episode, and say whether a tuning is due."""
        shapes = {episode.frames.shape[1:], *(one.goal.shape for one in [episode, *self.episodes])}
        if len(shapes) > 1:
            raise InputError(
                f"adapt=True needs frames and goals of one size, got {sorted(map(tuple, shapes))}."
            )
        self.episodes.append(episode)
        self.seen += 1
        while len(self.episodes) > 1 and sum(one.frames.nbytes for one in self.episodes) > MOST_BYTES:
            self.episodes.popleft()
        return self.seen % TUNE_EVERY == 0

    def tune(self, present: TunedEncoder | None) -> TunedEncoder | None:
        """A new copy, or None where the original serves about as well."""
        model, numbered = self._model.model, list(enumerate(self.episodes, self.seen - len(self.episodes)))
        train, held_back = (
            Clips(
                [one[:2] for number, one in numbered if (number % HOLD_BACK_EVERY == 0) == held],
                model.context_length,
                self._model.device,
            )
            for held in (False, True)
        )
        if len(train) < BATCH or not len(held_back):
            logger.warning("The episodes are too short to adapt on, so the encoder stays as it is.")
            return present
        with torch.inference_mode(False), torch.enable_grad():  # the caller's loop may have turned them off
            # Always from the original: a copy that is tuned again and again drifts from the goals' latents.
            tuned = tuned_copy(model, train, self._known, np.random.default_rng([self._seed, self.seen]))
        before, after = (unexplained(model, encoder, held_back) for encoder in (model, tuned))
        helps = after < NEEDED_GAIN * before
        verdict = "kept" if helps else "dropped"
        logger.info(
            "Held-back error: %.3f, and %.3f with the tuned encoder, which is %s.", before, after, verdict
        )
        return TunedEncoder(tuned, not self._goals_look_clean()) if helps else None

    def _goals_look_clean(self) -> bool:
        """A nearest-neighbour test of whether goal frames can be told from those that episodes start with."""
        newest = list(self.episodes)[-TUNE_EVERY:]
        goals = torch.stack([one.goal for one in newest]).flatten(1).float()
        firsts = torch.stack([one.frames[0] for one in newest]).flatten(1).float()
        to_goal, to_first = (
            torch.cdist(goals, ones).fill_diagonal_(torch.inf).amin(1) for ones in (goals, firsts)
        )
        return bool((to_goal < to_first).float().mean() >= CLEAN_GOALS)
