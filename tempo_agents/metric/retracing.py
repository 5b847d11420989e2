"""Episodes that end as recorded ones begin, since a goal's picture often has the robot posed as at a start.

No recording leads to its own first frame, so hindsight alone teaches that such a goal is out of reach.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tempo_agents.metric.buffer import Track

BACK, LEAD_IN = 3, 20  # blocks: of a start that are played backwards, and at most of the way to them
EVERY, MOST = 30, 4000  # recorded blocks for each new episode, and the most of those
# A fresh pool for each batch of starts joins one start to many places.
POOL, AT_ONCE = 16_384, 256


class Retracing(NamedTuple):
    """Each new episode is a recorded stretch, and then some episode's first moves in reverse.

    The stretch ends near where those moves did. They are added to its last latent as changes, so that
    whatever they left alone stays exactly where the stretch put it.
    """

    rows: np.ndarray  # (3, M): each new latent is the first, plus the change from the third to the second
    lengths: list[int]

    @classmethod
    def of(cls, cores: Tensor, lengths: np.ndarray, block: int, seed: int) -> Self:
        """For episodes of those `lengths` laid end to end, with `block` rows in a block."""
        rng, back, lead_in = np.random.default_rng(seed), BACK * block, LEAD_IN * block
        firsts = lengths.cumsum() - lengths
        since = np.arange(len(cores)) - firsts.repeat(lengths)
        # Early rows are other starts, and nothing has been done on the way to them.
        late = np.flatnonzero(since >= np.minimum(lead_in, lengths).repeat(lengths) // 2)
        starts = rng.permutation(firsts[lengths > back])
        starts = np.resize(starts, min(MOST, len(cores) // (EVERY * block)) * bool(len(starts)))
        episodes = []
        for at in range(0, len(starts), AT_ONCE):
            some, pool = starts[at : at + AT_ONCE], np.unique(rng.choice(late, POOL))
            nearest = pool[torch.cdist(cores[some + back], cores[pool]).argmin(1).numpy()]
            for first, join in zip(some, nearest, strict=True):
                steps = np.arange(-min(lead_in, since[join]), back + 1)
                turn = np.full_like(steps, first + back)
                episodes.append([join + steps.clip(max=0), turn - steps.clip(min=0), turn])
        return cls(np.hstack([np.zeros((3, 0), int), *episodes]), [len(one[0]) for one in episodes])

    def applied(self, latents: Tensor) -> Tensor:
        """The new episodes, end to end."""
        return latents[self.rows[0]] + (latents[self.rows[1]] - latents[self.rows[2]])


def with_retraced(tracks: Sequence[Track], core: int | None, block: int, seed: int) -> list[Track]:
    """Those tracks, and then the new ones. A `block` is in steps."""
    latents, stride = torch.cat([one.latents for one in tracks]), tracks[0].stride
    lengths = np.array([len(one.latents) for one in tracks])
    new = Retracing.of(latents[:, :core], lengths, max(1, block // stride), seed)
    return [*tracks, *(Track(one, stride) for one in new.applied(latents).split(new.lengths))]
