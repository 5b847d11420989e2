"""Why an episode failed, told by setting each plan's imagined cost against the cost that it met."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tempo_agents.agent import TempoAgent
from tempo_agents.planning.episode import Decision

WRONG_MODEL, NO_PLAN, FALSE_ARRIVAL, OUT_OF_STEPS = CAUSES = (
    "the model was wrong",
    "the search found nothing",
    "the cost said it had arrived",
    "out of steps",
)
MEANINGS = {
    WRONG_MODEL: "Under half of the progress that its plans expected came true. Record more varied episodes, "
    "or plan again sooner.",
    NO_PLAN: "Even its best plans expected little progress. The cost has a local minimum, or the search is "
    "too small.",
    FALSE_ARRIVAL: "Its cost fell to about 0 away from the goal. The latent misses what the task checks.",
    OUT_OF_STEPS: "It was still getting nearer when the budget ran out.",
}
ARRIVED = 0.02  # of the cost of a goal that is kappa steps away
LEAST_PROMISE = 0.2  # the share of the cost that a whole plan must expect to remove
KEPT_PROMISE = 0.5


class Outcome(NamedTuple):
    """One plan: the cost to its target before it, as imagined after its executed blocks, and as met there."""

    step: int
    blocks: int
    before: float
    imagined: float
    realised: float
    latent: Tensor  # the imagined one
    at_goal: bool


@torch.no_grad()
def outcomes_of(agent: TempoAgent, decisions: Sequence[Decision], latents: Tensor) -> list[Outcome]:
    """`latents` are those of the episode's frames, one block apart. A plan that was cut short is left out."""
    block, found = agent.world_model.action_block, []
    ends = [one.step // block for one in decisions[1:]] + [len(latents) - 1]
    for one, end in zip(decisions, ends, strict=False):
        if (taken := min(end - one.step // block, len(one.path))) > 0:
            places = torch.stack([one.here, one.path[taken - 1], latents[one.step // block + taken]])
            # Each as a whole plan that stands still there, since a user's cost may look along the plan.
            path = places[None, :, None].expand(-1, -1, len(one.path), -1)
            costs = agent.cost(path, torch.zeros_like(one.blocks).expand(1, 3, -1, -1), one.target[None])
            before, imagined, realised = torch.as_tensor(costs)[0].tolist()
            found.append(Outcome(one.step, taken, before, imagined, realised, places[1], one.at_goal))
    return found


def cause_of(agent: TempoAgent, outcomes: Sequence[Outcome]) -> str:
    """Judged on the later half of the plans, since an episode may well go right before it goes wrong."""
    if not (late := outcomes[len(outcomes) // 2 :]):
        return OUT_OF_STEPS
    if late[-1].at_goal and late[-1].realised < ARRIVED * agent.metric.displacement.item() ** 2:
        return FALSE_ARRIVAL
    promised, gained = (
        sum(one.before - getattr(one, end) for one in late) for end in ("imagined", "realised")
    )
    if promised < LEAST_PROMISE * sum(one.before * one.blocks for one in late) / agent.settings.horizon:
        return NO_PLAN
    return WRONG_MODEL if gained < KEPT_PROMISE * promised else OUT_OF_STEPS
