"""Tries corrections and a tuned copy of the encoder on the agent's own episodes, and keeps what helps."""

import logging
from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tempo_agents.adaptation.corrections import CORRECTIONS, Correction
from tempo_agents.adaptation.encoder import TunedEncoder
from tempo_agents.adaptation.tuning import BATCH, Clips, adaptable, tuned_copy, unexplained
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets.errors import InputError

logger = logging.getLogger(__name__)
TUNE_EVERY, HOLD_BACK_EVERY = 50, 5  # episodes
MOST_EPISODES, MOST_BYTES = 400, 2**30
NEEDED_GAIN = 0.8  # the copy's held-back error, at most, as a share of the original's
CORRECTION_GAIN = 0.95  # less is asked of a correction, since it has nothing to overfit with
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
        """A new correction, a new copy or both, or None where the original serves about as well."""
        model = self._model.model
        if len(self._clips(held_back=False)) < BATCH or not len(self._clips(held_back=True)):
            logger.warning("The episodes are too short to adapt on, so the encoder stays as it is.")
            return present
        correction = self._best_correction()
        train, held_back = (self._clips(held, correction) for held in (False, True))
        with torch.inference_mode(False), torch.enable_grad():  # the caller's loop may have turned them off
            # Always from the original: a copy that is tuned again and again drifts from the goals' latents.
            tuned = tuned_copy(model, train, self._known, np.random.default_rng([self._seed, self.seen]))
        before, after = (unexplained(model, encoder, held_back) for encoder in (model, tuned))
        helps = _judged(before, after, NEEDED_GAIN, "the tuned encoder")
        if not (helps or correction):
            return None
        return TunedEncoder(tuned if helps else model, not self._goals_look_clean(), correction)

    def _clips(self, held_back: bool, correction: Correction | None = None) -> Clips:
        numbered = enumerate(self.episodes, self.seen - len(self.episodes))
        episodes = [one for number, one in numbered if (number % HOLD_BACK_EVERY == 0) == held_back]
        return Clips(
            [(correction(one.frames) if correction else one.frames, one.blocks) for one in episodes],
            self._model.model.context_length,
            self._model.device,
        )

    def _best_correction(self) -> Correction | None:
        """Tries each correction in turn, after those that have helped. The goals show the background."""
        model, background = (
            self._model.model,
            torch.stack([one.goal for one in self.episodes]).median(0).values,
        )
        best, least = None, unexplained(model, model, self._clips(held_back=True))
        for name in CORRECTIONS:
            tried = Correction(background, (*(best.names if best else ()), name))
            error = unexplained(model, model, self._clips(True, tried))
            if _judged(least, error, CORRECTION_GAIN, name):
                best, least = tried, error
        return best

    def _goals_look_clean(self) -> bool:
        """A nearest-neighbour test of whether goal frames can be told from those that episodes start with."""
        newest = list(self.episodes)[-TUNE_EVERY:]
        goals = torch.stack([one.goal for one in newest]).flatten(1).float()
        firsts = torch.stack([one.frames[0] for one in newest]).flatten(1).float()
        to_goal, to_first = (
            torch.cdist(goals, ones).fill_diagonal_(torch.inf).amin(1) for ones in (goals, firsts)
        )
        return bool((to_goal < to_first).float().mean() >= CLEAN_GOALS)


def _judged(before: float, after: float, share: float, change: str) -> bool:
    verdict = "kept" if (helps := after < share * before) else "dropped"
    logger.info("Held-back error: %.3f, and %.3f with %s, which is %s.", before, after, change, verdict)
    return helps
