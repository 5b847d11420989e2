"""Tries corrections and a tuned copy of the encoder on the agent's own episodes, and keeps what helps."""

import logging
import math
from collections import deque
from functools import partial
from itertools import combinations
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
CORRECTION_GAIN = 0.95  # what each correction must leave, at most, of the distance to known latents
PICTURE_GAIN = 0.8  # and of the frames' difference from the background
# Every frame is far from the nearest of fewer latents, and a copy that is pulled to them loses small things.
FEWEST_KNOWN, MOST_KNOWN = 500, 20_000
CLEAN_GOALS = 0.8  # the share of goal frames that look more like a goal than like a first frame


class Experience(NamedTuple):
    """One of the agent's own episodes, as frames."""

    frames: Tensor  # (T, H, W, 3), a block apart
    blocks: Tensor  # (T - 1, A)
    goal: Tensor


class Adapter:
    """Keeps an agent's newest episodes, and every so often adapts the encoder to them."""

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
        model, correction = self._model.model, self._best_correction()
        encoder_of = partial(TunedEncoder, reads_goals=not self._goals_look_clean(), correction=correction)
        corrected = encoder_of(model) if correction else None
        if correction and not present:
            logger.info("Frames are now corrected by %s.", " and ".join(correction.names))
            self.episodes.clear()  # it was lost in these, and a copy that explains them reads others worse
            return corrected
        if len(self._known) < FEWEST_KNOWN:
            logger.info("The agent keeps too few latents to tune its encoder by, so it only corrects frames.")
            return corrected
        train, held_back = (self._clips(held, correction) for held in (False, True))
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
        return encoder_of(tuned) if helps else corrected

    def _clips(self, held_back: bool, correction: Correction | None) -> Clips:
        numbered = enumerate(self.episodes, self.seen - len(self.episodes))
        episodes = [one for number, one in numbered if (number % HOLD_BACK_EVERY == 0) == held_back]
        return Clips(
            [(correction(one.frames) if correction else one.frames, one.blocks) for one in episodes],
            self._model.model.context_length,
            self._model.device,
        )

    def _best_correction(self) -> Correction | None:
        """The one that brings first frames nearest the known latents, or with few of those, the background.

        Later frames may show a lost agent.
        """
        newest = list(self.episodes)[-TUNE_EVERY:]
        background = torch.stack([one.goal for one in newest]).median(0).values
        firsts = torch.stack([one.frames[0] for one in newest])
        known = self._known[:: -(-len(self._known) // MOST_KNOWN)].cpu()
        off_background = (firsts.float() - background).abs().mean()

        def strangeness(correction: Correction) -> float:
            frames = correction(firsts)
            apart = (frames.float() - background).abs().mean()
            # Under a shift that none of them mends, such as blur, one may still please the encoder by chance.
            if correction.names and apart > PICTURE_GAIN * off_background:
                return math.inf
            if len(known) >= FEWEST_KNOWN:
                apart = torch.cdist(self._model.encode(frames.numpy()).cpu(), known).amin(1).mean()
            return apart.item() / CORRECTION_GAIN ** len(correction.names)

        choices = (
            names for count in range(len(CORRECTIONS) + 1) for names in combinations(CORRECTIONS, count)
        )
        best = min((Correction(background, names) for names in choices), key=strangeness)
        return best if best.names else None

    def _goals_look_clean(self) -> bool:
        """A nearest-neighbour test of whether goal frames can be told from those that episodes start with."""
        newest = list(self.episodes)[-TUNE_EVERY:]
        goals = torch.stack([one.goal for one in newest]).flatten(1).float()
        firsts = torch.stack([one.frames[0] for one in newest]).flatten(1).float()
        to_goal, to_first = (
            torch.cdist(goals, ones).fill_diagonal_(torch.inf).amin(1) for ones in (goals, firsts)
        )
        return bool((to_goal < to_first).float().mean() >= CLEAN_GOALS)
