"""The planner's tables: whole plans, TEMPO's share of one, and the growth with the number of envs."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

import torch

from tempo_agents.experiments.benchmarks.measures import Row, flops, matmul_rate, peak_megabytes, seconds
from tempo_agents.experiments.benchmarks.planners import Problem
from tempo_agents.planning import CEM, TempoCost
from tempo_agents.planning.icem import ICEM
from tempo_agents.planning.settings import Settings

THEIRS = "stable-worldmodel"


def time_plans(problem: Problem, settings: Settings, envs: Sequence[int], repeats: int) -> Iterator[Row]:
    device, fast = problem.device, settings.changed(preset="fast")
    generator = torch.Generator().manual_seed(0)
    blocks = torch.randn(1, settings.samples, settings.horizon, problem.width, generator=generator).to(device)
    ours, theirs = problem.our_costs(blocks), problem.their_costs(blocks)  # which also warms both up
    search = ICEM.in_place_of(CEM(settings.samples, settings.iterations, settings.elites), problem.actions)
    scored = settings.samples * settings.iterations
    arms = {
        THEIRS: (problem.their_plans, problem.their_costs, settings, scored),
        "exact": (problem.our_plans, problem.our_costs, settings, scored),
        "fast": (problem.our_plans, problem.our_costs, fast, sum(search.populations)),
    }
    each = {  # one candidate's arithmetic, without the encoder's
        name: flops(partial(costs, blocks[:, [0, 0]])) - flops(partial(costs, blocks[:, :1]))
        for name, (_, costs, _, _) in arms.items()
    }
    for count in envs:
        times = seconds({name: partial(arm[0], count, arm[2]) for name, arm in arms.items()}, repeats, device)
        rate = matmul_rate(device)
        for name, (plans, _, own, candidates) in arms.items():
            yield {
                "planner": name,
                "envs": count,
                "candidates": candidates,
                "seconds a plan": times[name] / count,
                "speed-up": times[THEIRS] / times[name],
                "% of matmul rate": 100 * each[name] * candidates * count / times[name] / rate,
                "peak MB": peak_megabytes(partial(plans, count, own.changed(iterations=1)), device),
                "cost error": 0.0 if name == THEIRS else ((ours - theirs) / theirs).abs().max().item(),
            }


@torch.no_grad()
def time_cost(problem: Problem, settings: Settings) -> Iterator[Row]:
    """The costs are timed apart, since two whole plans differ by more than that through noise alone."""
    path = torch.ones(1, settings.samples, settings.horizon, problem.metric.latent_dim, device=problem.device)
    blocks = path.new_ones(*path.shape[:3], problem.width)
    context = path[:, 0, :1].expand(-1, problem.model.context_length, -1)
    past = blocks[:, 0, :1].expand(-1, problem.model.context_length - 1, -1)
    works = {
        "rollout": partial(problem.frozen.rollout, context, past, blocks),
        "flat": partial(TempoCost(problem.metric, weight=0), path, blocks, path[:, 0, 0]),
        "TEMPO": partial(TempoCost(problem.metric), path, blocks, path[:, 0, 0]),
    }
    times = seconds(works, 9, problem.device)
    share = (times["TEMPO"] - times["flat"]) / (times["rollout"] + times["TEMPO"])
    yield {**{f"{name} ms": 1000 * one for name, one in times.items()}, "TEMPO over flat, %": 100 * share}


def time_many_envs(problem: Problem, settings: Settings, envs: Sequence[int]) -> Iterator[Row]:
    """At one iteration, under the memory profiler."""
    for count in envs:
        began = time.perf_counter()
        peak = peak_megabytes(
            partial(problem.our_plans, count, settings.changed(iterations=1)), problem.device
        )
        yield {"envs": count, "seconds an env": (time.perf_counter() - began) / count, "peak MB": peak}


def time_steps(problem: Problem, settings: Settings, repeats: int) -> Iterator[Row]:
    """The time for each env step, encoder included. Their planner plans once in `horizon` blocks."""
    works = {
        "guided search": partial(problem.our_steps, settings.changed(prior=True)),
        "prior alone": partial(problem.our_steps, settings.changed(prior=True, rollouts=0)),
    }
    for work in works.values():
        work()  # folds the predictor's weights
    times = seconds({THEIRS: partial(problem.their_plans, 1, settings), **works}, repeats, problem.device)
    for name, took in times.items():
        steps = settings.horizon * problem.model.action_block
        yield {"planner": name, "ms a step": 1000 * took / steps, "speed-up": times[THEIRS] / took}
