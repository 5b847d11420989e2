from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tempo_agents import Controller, InputError, TempoAgent, evaluate
from tempo_agents.planning.retrying import BACKING, ONWARD, TAKEN_BACK

from helpers import starts

BLOCK, SLOW = 5, 0.1


@pytest.fixture(scope="module")
def drifting():
    """An agent whose plans are slow and all different, and whose model expects that nothing moves."""

    def search(problem):
        return SLOW * torch.rand(len(problem.context), 5, 10, generator=problem.generators[0])

    agent = TempoAgent.from_pretrained("lewm/tworoom", device="cpu", search=search, retry=True)
    agent.world_model.predict = lambda latents, _: latents[-1]
    return agent


def blocks_of(step, shown):
    """The `(blocks, steps, 2)` actions, where each block is shown one of two frames that are far apart."""
    (here,), (there,) = starts(1)
    return np.array([[step((here, there)[one], there) for _ in range(BLOCK)] for one in shown])


def backs(blocks):
    return np.flatnonzero((blocks < 0).all((1, 2))).tolist()


@given(st.integers(ONWARD, 12))
def test_after_a_surprise_it_drops_its_plan_takes_its_last_moves_back_and_goes_on(drifting, jump):
    blocks = blocks_of(drifting.with_settings().act, [0] * jump + [1] * 6)
    assert backs(blocks) == list(range(jump, jump + BACKING))
    assert blocks[max(0, jump - TAKEN_BACK) : jump + BACKING].sum((0, 1)) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("shown", [[0] * 12, [0, 1] * 6], ids=["never", "always"])
def test_it_does_not_back_off_if_it_is_never_or_always_surprised(drifting, shown):
    assert not backs(blocks_of(drifting.with_settings().act, shown))


def test_it_is_off_by_default(drifting):
    assert not TempoAgent.from_pretrained("lewm/tworoom").settings.retry
    assert not backs(blocks_of(drifting.with_settings(retry=False).act, [0] * 5 + [1] * 4))


def test_a_retreat_keeps_to_the_action_bounds(drifting):
    hurried = drifting.with_settings(search=lambda problem: torch.ones(len(problem.context), 5, 10))
    blocks = blocks_of(hurried.act, [0] * 5 + [1] * 4)
    assert backs(blocks) == [5, 6, 7] and blocks.min() == -1


def test_a_controller_takes_back_the_block_that_was_under_way_too(drifting):
    rng = np.random.default_rng(0)

    def step(frame, goal):
        grain = rng.integers(2, size=frame.shape, dtype=np.uint8)  # or the camera would count as frozen
        action = controller.step(frame ^ grain, goal)
        controller.wait()
        return step(frame, goal) if controller.holding else action

    with Controller(drifting) as controller:
        blocks = blocks_of(step, [0] * 7 + [1] * 6)
    assert backs(blocks) == list(range(8, 7 + BACKING))
    assert blocks[7 - TAKEN_BACK : 7 + BACKING].sum((0, 1)) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("hold", [None, "repeat"])
def test_actions_that_may_be_absolute_are_never_negated(drifting, hold):
    with pytest.raises(InputError, match="velocities or offsets"):
        TempoAgent(replace(drifting.parts, hold=hold), drifting.settings, drifting.device)
    with Controller(drifting, hold=hold or [0.1, 0]) as controller:
        assert not controller._decider.settings.retry


@pytest.mark.slow
def test_with_two_cubes_retrying_saves_episodes():
    best = TempoAgent.from_pretrained("best/ogbenchcubedouble")
    arms = {"retries": best, "goes on": best.with_settings(retry=False)}
    rows = evaluate(arms, "ogbenchcubedouble", windows=15, split="train", **best.env_kwargs).rows()
    assert rows[2]["success"] >= max(20, rows[3]["success"] + 10)
