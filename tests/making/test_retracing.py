"""Goals whose picture has the robot posed as at a start, on a robot and a thing that each move on a line."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tempo_agents import networks
from tempo_agents.metric import Track
from tempo_agents.metric.bootstrapped import Bootstrapped
from tempo_agents.metric.retracing import BACK, EVERY, with_retraced
from tempo_agents.planning import TempoCost
from tempo_agents.prior.hindsight import Hindsight
from tempo_agents.subgoals.proposed import ProposedSubgoals, Proposer

CPU, PARKED = torch.device("cpu"), 3.0


@pytest.fixture(autouse=True)
def narrow_networks(monkeypatch):
    monkeypatch.setattr(networks, "WIDTH", 32)


def play(episodes=40):
    """Latents are the robot's height and the thing's place. Only at a start is the robot parked."""
    rng, tracks = np.random.default_rng(0), []
    for _ in range(episodes):
        places = rng.uniform(-1, 1, 5)
        rows = [(height, places[0]) for height in (PARKED, 2.3, 1.6)]
        for here, there in pairwise(places):
            rows += [(height, here) for height in (1, 0.5, 0)]
            rows += [(0, place) for place in np.linspace(here, there, 4)[1:]]
            rows += [(height, there) for height in (0.5, 1, 0.5, 1)]
        tracks.append(Track(torch.tensor(rows).float(), 5))
    return tracks


def hindsight(tracks):
    return Hindsight.of([(one.latents, torch.ones(len(one.latents) - 1, 1)) for one in tracks])


def test_a_retraced_episode_ends_parked_with_the_thing_where_its_recorded_stretch_left_it():
    recorded = play()
    new = with_retraced(recorded, 2, 5, 0)[len(recorded) :]
    assert len(new) == sum(len(one.latents) for one in recorded) // EVERY
    for latents, _ in new:
        stretch = latents[:-BACK]
        assert latents[-BACK - 1 :, 0].tolist() == pytest.approx([1, 1.6, 2.3, PARKED])
        assert (latents[-BACK:, 1] == stretch[-1, 1]).all() and stretch[:, 1].std() > 0
        assert any((one.unfold(0, len(stretch), 1) == stretch.T).all((1, 2)).any() for one, _ in recorded)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=6), st.sampled_from([1, 5]))
def test_no_retraced_episode_jumps_whatever_the_lengths_and_the_stride(lengths, stride):
    tracks = [
        Track(1000 * at + torch.arange(rows).float()[:, None], stride) for at, rows in enumerate(lengths)
    ]
    found, back = with_retraced(tracks, None, 5, 0), BACK * 5 // stride
    assert all(one is other for one, other in zip(tracks, found, strict=False))
    for latents, its in found[len(tracks) :]:
        assert latents.diff(dim=0).flatten().tolist() == [1] * (len(latents) - 1 - back) + [-1] * back
        assert its == stride


def test_recoloured_latents_are_retraced_row_for_row():
    plain = hindsight(play())
    both = replace(plain, recoloured=plain.latents + 1).retraced(2, 0)
    assert len(both.blocks) == len(both.latents) == both.lengths.sum() > len(plain.latents)
    torch.testing.assert_close(both.recoloured, both.latents + 1)


def test_the_distance_learns_that_a_parked_goal_is_in_reach():
    def blocks(tracks):
        with networks.seeded(0):
            metric = Bootstrapped(2)
        metric.set_scale(torch.cat([one.latents for one in tracks]))
        metric.fit(tracks, 1500, 0)
        return 5 * metric.distance(torch.tensor([1, 0.5]), torch.tensor([PARKED, 0.5])).item()

    assert blocks(with_retraced(play(), 2, 5, 0)) < 3 * BACK < blocks(play())


def test_of_subgoals_that_take_equal_steps_the_one_with_the_thing_nearest_its_place_is_chosen(monkeypatch):
    """The latent distance would take the first, for its robot."""
    stored = Proposer.fit(hindsight(play()), 2, 400, 0, CPU, retrace=True).tensors()
    proposer, metric = Proposer.from_tensors(stored), Bootstrapped(2)
    drawn, goal = torch.tensor([[1, 0.9], [0, 0.55], [0.5, 0.0]]), torch.tensor([PARKED, 0.5])
    monkeypatch.setattr(proposer, "forward", lambda *_: drawn)
    monkeypatch.setattr(metric, "distance", lambda here, _: torch.ones(here.shape[:-1]))
    for weight, chosen in ((1, 1), (0, 0)):
        subgoals = ProposedSubgoals(proposer, TempoCost(metric, weight), 3, True).start(torch.Generator())
        assert subgoals.aim(drawn[2], goal).equal(drawn[chosen])


@pytest.mark.parametrize("retrace", [True, False])
def test_a_proposer_goes_on_as_the_kind_that_it_is(retrace):
    first = Proposer.fit(hindsight(play(4)), 2, 2, 0, CPU, retrace=retrace)
    later = Proposer.fit(hindsight(play(4)), 2, 200, 1, CPU, first, retrace=not retrace)
    assert bool(later.contrastive) == retrace
    assert not any(a.equal(b) for a, b in zip(first.parameters(), later.parameters(), strict=True))
