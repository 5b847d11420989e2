"""The inside of one plan: what the agent imagines, and what that costs."""

from dataclasses import dataclass

import numpy as np
import torch

from tempo_agents.parts import Parts
from tempo_agents.planning import Cost, TempoCost
from tempo_agents.planning.episode import Decision


@dataclass(frozen=True)
class Explanation:
    """What `agent.explain` gives. For a batch of frames, each array has the batch as its first axis.

    Attributes:
        actions: `(H * action_block, A)`, the plan, in the units of `act`.
        latents: `(H, D)`, the latent that the model predicts after each block.
        frames: `(H, h, w, 3)` uint8, those latents decoded. None if the agent has no decoder.
        costs: The terms of the plan's cost by name. They add up to the cost.
        search: The lowest cost so far, after each of the search's iterations.
        subgoal: `(D,)`, the latent that the plan aims at. Without subgoals it is the goal's.
        subgoal_frame: That latent decoded, or None.
    """

    actions: np.ndarray
    latents: np.ndarray
    frames: np.ndarray | None
    costs: dict[str, np.ndarray]
    search: np.ndarray
    subgoal: np.ndarray
    subgoal_frame: np.ndarray | None

    @classmethod
    @torch.no_grad()
    def of(
        cls, decisions: list[Decision], actions: np.ndarray, single: bool, parts: Parts, cost: Cost
    ) -> "Explanation":
        """From the planner's record of a decision for each frame."""

        def shaped(batch: torch.Tensor | np.ndarray) -> np.ndarray:
            return np.asarray(batch.cpu() if isinstance(batch, torch.Tensor) else batch)[0 if single else ...]

        blocks, path, target, search = (
            torch.stack([getattr(one, name) for one in decisions])
            for name in ("blocks", "path", "target", "search")
        )
        given = path[:, None], blocks[:, None], target
        terms = (
            cost.terms(*given)
            if isinstance(cost, TempoCost)
            else {"your cost": torch.as_tensor(cost(*given))}
        )
        decoder = parts.decoder
        return cls(
            shaped(actions),
            shaped(path),
            shaped(np.stack([decoder.frames(one) for one in path])) if decoder else None,
            {name: shaped(term[:, 0]) for name, term in terms.items()},
            shaped(search),
            shaped(target),
            shaped(decoder.frames(target)) if decoder else None,
        )
