"""The search of `prior=True`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tempo_agents.networks import MODES
from tempo_agents.planning.cem import draw_noise
from tempo_agents.planning.problem import Problem
from tempo_agents.prior.training import Prior, PriorLearner

SPREAD = 0.5  # of the prior's own; a wide search around a prior does worse than none
MEAN_WEIGHT = 0.1  # beside the cost at the closest approach, so that arriving sooner is better
# Far from the goal the cost says little, so another plan must cost under this share of the prior's own.
TRUST = 0.25
ELITES, NUDGE, NUDGE_DECAY = 8, 0.4, 0.7  # a nudge is in standard deviations of the recorded actions


class Effort(NamedTuple):
    """The sizes of a guided search."""

    rollouts: int
    refinements: int
    horizon: int

    def for_large_model(self) -> "Effort":
        """Its time goes to reading its weights once for each block, so it saves on blocks most."""
        return Effort(-(-self.rollouts // 8), self.refinements // 4, -(-self.horizon // 2))


class GuidedSearch:
    """Rolls the action prior out in the world model, ranks the rollouts by the cost, and refines the best.

    The agent executes one block and plans again. With no `rollouts`, the prior's likeliest block is the plan.
    """

    option = "prior"
    execute = 1

    def __init__(
        self,
        prior: Prior,
        scale: tuple[Tensor, Tensor],
        context_length: int,
        effort: Effort,
        seed: int,
    ) -> None:
        self._network, self._learner, self._scale = prior.network, PriorLearner(prior, seed), scale
        self._context_length, (self._rollouts, self._refinements, self._horizon) = context_length, effort

    def __call__(self, problem: Problem) -> Tensor:
        here = problem.context[:, -1]
        before = torch.stack(
            [memory.get("before", now) for memory, now in zip(problem.memory, here, strict=True)]
        )
        last = (problem.last_action - problem.mean) / problem.std
        last = last * last.new_tensor([["before" in memory] for memory in problem.memory])
        if self._rollouts:
            best = self._refined(problem, *self._drawn(problem, before, last))
        else:
            best = (
                self._network(here, before, last, problem.target).draw()[:, None] * problem.std + problem.mean
            )
        for memory, now, plan in zip(problem.memory, here, best, strict=True):
            memory.update(before=now, rest=torch.cat([plan[1:], plan[-1:]]))
        return best

    def learn(self, latents: Tensor, blocks: Tensor) -> None:
        """Go on training the prior, with one of the agent's own episodes."""
        self._learner.learn(latents, (blocks - self._scale[0]) / self._scale[1])

    def state(self) -> dict[str, Any]:
        """What it has learned online, for a checkpoint."""
        return self._learner.state()

    def restore(self, state: dict[str, Any]) -> None:
        """Take up a checkpoint's `state`."""
        self._learner.restore(state)

    def _drawn(self, problem: Problem, before: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        """`(B, S, H, A)` plans from the prior, acting on predicted latents, and those latents."""
        count, width, device = self._rollouts, len(problem.mean), problem.mean.device
        noise = draw_noise((count, self._horizon, MODES + width), problem.generators, device)
        gumbel, normal = -(-torch.special.log_ndtr(noise[..., :MODES])).log(), SPREAD * noise[..., MODES:]
        gumbel[:, 0], normal[:, 0] = 0, 0  # the first rollout is the prior's own choice
        context, past, before, last, goal = (
            one.repeat_interleave(count, 0)
            for one in (problem.context, problem.past_actions, before, last, problem.target)
        )
        blocks, path = [], []
        for mode, within in zip(gumbel.flatten(0, 1).unbind(1), normal.flatten(0, 1).unbind(1), strict=True):
            drawn = self._network(context[:, -1], before, last, goal).draw(mode, within)
            blocks.append(block := problem.feasible(drawn * problem.std + problem.mean))
            path.append(problem.rollout(block[:, None, None], context, past)[:, 0, 0])
            before, last = context[:, -1], (block - problem.mean) / problem.std
            context = torch.cat([context, path[-1][:, None]], 1)[:, -self._context_length :]
            past = torch.cat([past, block[:, None]], 1)[:, past.shape[1] + 2 - context.shape[1] :]
        return torch.stack(blocks, 1).unflatten(0, (-1, count)), torch.stack(path, 1).unflatten(
            0, (-1, count)
        )

    def _refined(self, problem: Problem, plans: Tensor, path: Tensor) -> Tensor:
        costs, axes = _approach_costs(problem, path, plans), problem.action_dim
        costs[:, 0] *= TRUST
        for refinement in range(self._refinements):
            costs, best = costs.topk(min(ELITES, self._rollouts), dim=1, largest=False)
            plans = plans.take_along_dim(best[:, :, None, None], dim=1)
            # One nudge for a whole block, since the model hardly feels those that cancel within it.
            nudges = draw_noise((self._rollouts, self._horizon, axes), problem.generators, plans.device)
            nudges = NUDGE * NUDGE_DECAY**refinement * nudges.repeat(1, 1, 1, len(problem.std) // axes)
            tried = plans[:, torch.arange(self._rollouts) % plans.shape[1]] + nudges * problem.std
            if not refinement:
                rests = zip(problem.memory, tried[:, -1], strict=True)
                tried[:, -1] = torch.stack([memory.get("rest", other) for memory, other in rests])
            tried = problem.feasible(tried)
            costs = torch.cat([costs, _approach_costs(problem, problem.rollout(tried), tried)], 1)
            plans = torch.cat([plans, tried], 1)
        return plans.take_along_dim(costs.argmin(1)[:, None, None, None], dim=1)[:, 0]


def _approach_costs(problem: Problem, path: Tensor, plans: Tensor) -> Tensor:
    """Each block's end is costed as a plan of its own, since the goal may be nearer than the horizon."""
    each = problem.cost(path.flatten(1, 2)[:, :, None], plans.flatten(1, 2)[:, :, None]).view(path.shape[:3])
    return each.amin(-1) + MEAN_WEIGHT * each.mean(-1)
