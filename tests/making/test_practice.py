"""Going on from an agent, by more data and by practice."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tempo_agents import TempoAgent, networks
from tempo_agents.cli import main
from tempo_agents.making import going_on, lessons, practice
from tempo_agents.making.playing import _least_mismatch
from tempo_agents.metric.mismatch import Mismatch
from tempo_agents.metric.own_goal import OwnGoal
from tempo_agents.pretrained.names import WEIGHTS
from tempo_agents.prior.flow import FlowPrior
from tempo_agents.prior.flow_examples import Progress
from tempo_agents.prior.hindsight import Hindsight
from tempo_agents.world_models.protocol import weights_hash
from tempo_datasets import open_dataset, write_episodes
from tempo_datasets.joined import marks_of
from tempo_envs import batch
from tempo_envs.registry import resolve

from helpers import QUICK, interrupt_call
from outside_lab.own import robot_recording

pytestmark = pytest.mark.usefixtures("in_tmp")


def table(block, arm):
    frame = np.full((48, 48, 3), 200, np.uint8)
    frame[20:28, block : block + 8], frame[arm : arm + 4, 2:6] = (40, 160, 40), (30, 30, 250)
    return frame


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 5]))
def test_a_mismatch_sees_one_pixel_of_the_block_through_noise_and_wherever_the_arm_is(seed, noise):
    rng = np.random.default_rng(seed)
    frames = np.stack([table(block, rng.integers(44)) for block in (20, 21, 23)])
    seen = (frames + noise * rng.standard_normal(frames.shape)).clip(0, 255).astype(np.uint8)
    assert (np.diff(Mismatch([table(20, arm) for arm in range(0, 40, 5)], 1)(seen)) > 0).all()


def test_the_distance_to_its_own_goal_counts_blocks_to_the_best_picture(monkeypatch):
    monkeypatch.setattr(networks, "WIDTH", 32)
    ways = [torch.linspace(-2, end, rows)[:, None] for end, rows in [(0, 21)] * 3 + [(-0.2, 19)] * 5]
    with networks.seeded(0):
        own = OwnGoal(torch.zeros(1, 1), 5)
    own.set_scale(torch.cat(ways))
    own.fit(ways, [1000 * one[:, 0].abs().numpy() for one in ways], 800, 0)
    far, near, there = 5 * own(torch.tensor([[-2.0], [-1.0], [0.0]]))
    assert far - near == pytest.approx(10, abs=3) and there < near - 5
    assert own.has(torch.tensor([[0.0], [0.1]])).tolist() == [True, False]


def test_the_prior_learns_the_moves_that_made_progress(monkeypatch):
    monkeypatch.setattr(networks, "WIDTH", 32)
    recorded = Hindsight.of(
        [(torch.linspace(-sign, sign, 21)[:, None], torch.full((20, 1), float(sign))) for sign in (1, -1)]
    )
    goal, here = torch.tensor([[5.0]]), torch.zeros(1, 1)
    progress = Progress(goal, -recorded.latents[:, 0].numpy())
    prior = FlowPrior.fit(recorded, 1, 300, 0, torch.device("cpu"), None, progress)
    plans = prior(here, here, here, goal, torch.randn(1, 40, 3, generator=torch.Generator().manual_seed(0)))
    assert (plans > 0).float().mean() > 0.85


@pytest.mark.parametrize(
    ("first", "blocks", "noise", "share"),
    [
        ({"prior_noise": 0.25, "landing_share": 0.1}, 100, 0.25, 0.1),
        ({"prior_noise": 0.25, "landing_share": 0.0}, 15_000, 0.1, 0),
        ({}, 100, 0.03, 0),
    ],
)
def test_a_prior_goes_on_landing_as_it_did_and_with_its_noise_until_data_is_plenty(
    first, blocks, noise, share, monkeypatch
):
    agent, asked = TempoAgent.from_pretrained("best/pusht"), {}
    agent.provenance["fit"] = first
    monkeypatch.setattr(FlowPrior, "fit", lambda *_, **how: asked.update(how))
    taught = lessons.Lesson(torch.zeros(blocks + 1, agent.metric.latent_dim), torch.zeros(blocks, 10), None)
    lessons.with_prior(agent.parts, agent.decider.model, [taught], 1, 0)
    assert (asked["noise"], asked["landing"].share if asked["landing"] else 0) == (noise, share)
    assert going_on.recipe_from(agent, "PushT", 2, 2, noise).schedule.landing_share == share


@pytest.fixture
def quick():
    TempoAgent.from_pretrained(
        "lewm/tworoom", prior=True, rollouts=4, refinements=0, **QUICK
    ).save_pretrained("quick")
    return "quick"


def practised(agent, work, episodes=20, task="tworoom-blur+noise"):
    return practice.Practice(task, episodes, 0, work).of(agent, work.with_suffix(".h5"), "command")


def test_practice_resumes_and_learns_nothing_from_true_success(quick, in_tmp, monkeypatch):
    agent = TempoAgent.from_pretrained(quick)
    whole, before = practised(agent, in_tmp / "whole"), weights_hash(agent.metric)
    step = batch._step
    monkeypatch.setattr(batch, "_step", lambda *given: step(*given)._replace(success=True))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_call(patch, lessons, "with_prior", 2)
        practised(agent, in_tmp / "broken")
    again = practised(agent, in_tmp / "broken")
    ours, theirs = (one.provenance["practice"][-1]["rounds"] for one in (whole, again))
    assert [one | {"success": 100} for one in ours] == theirs and weights_hash(agent.metric) == before
    assert weights_hash(again.world_model) == weights_hash(whole.world_model)
    played, replayed = (open_dataset(f"{name}.h5") for name in ("whole", "broken"))
    assert played.lengths.tolist() == [11] * 20
    assert np.array_equal(played.actions(range(20)), replayed.actions(range(20)))


def test_a_round_that_makes_it_worse_is_dropped(quick, in_tmp, monkeypatch):
    def reversed_actions(parts, *_):
        return replace(parts, actions=replace(parts.actions, low=[0.9, 0.9], high=[1.0, 1.0]))

    monkeypatch.setattr(lessons, "with_predictor", reversed_actions)
    monkeypatch.setattr(practice, "CHECK_SHARE", 0.3)
    agent = TempoAgent.from_pretrained(quick)
    after = practised(agent, in_tmp / "work")
    assert [one["kept"] for one in after.provenance["practice"][-1]["rounds"]] == [True] + [False] * 4
    assert after.parts.actions == agent.parts.actions and "practice" not in agent.provenance


@pytest.mark.slow
def test_practice_leaves_alone_a_prior_that_the_search_does_not_use(agent, in_tmp):
    rounds = practised(agent, in_tmp / "work").provenance["practice"][-1]["rounds"]
    assert [one["learned"] for one in rounds] == ["nothing", *["predictor and distance"] * 2]


@pytest.mark.slow
def test_a_stored_agent_with_learned_subgoals_goes_on_without_them(quick):
    TempoAgent.from_pretrained(quick, subgoals="learned").save_pretrained("stored")
    assert main(["make", "--from", "stored", "--practise", "20", "--minutes", "0.1"]) == 0
    assert TempoAgent.from_pretrained("runs/stored-practised").settings.subgoals == "goal"


@pytest.mark.slow
def test_practice_keeps_no_more_than_so_many_rows(quick, in_tmp, monkeypatch):
    monkeypatch.setattr(lessons, "MOST_ROWS", 50)
    calls = interrupt_call(monkeypatch, lessons, "with_predictor", 0)
    practised(TempoAgent.from_pretrained(quick), in_tmp / "work")
    assert [sum(len(one.latents) for one in taught) for _, taught, *_ in calls] == [44, 44]


def test_it_goes_on_from_an_agent_and_leaves_that_as_it_was(quick, dataset, in_tmp):
    write_episodes("more.h5", dataset.read(range(39, 19, -1)), dataset.record)
    before = (in_tmp / quick / "model.safetensors").read_bytes()
    assert main(["make", "--from", quick, "--dataset", dataset.name, "more.h5", "--minutes", "0.1"]) == 0
    old, new = (TempoAgent.from_pretrained(one) for one in (quick, "runs/quick-more"))
    assert (in_tmp / quick / "model.safetensors").read_bytes() == before and new.settings == old.settings
    for part in (lambda one: one.world_model.encoder.heatmaps, lambda one: one.parts.prior.network.trunk):
        was, now = (torch.nn.utils.parameters_to_vector(part(one).parameters()) for one in (old, new))
        assert 0 < (now - was).norm() < 0.2 * was.norm()
    assert set(marks_of(dataset, dataset.indices("eval"))) < set(new.parts.held_out)
    assert new.provenance["from"] == quick and new.provenance["fit"]["data"]["episodes"] == 60


@pytest.mark.slow
def test_its_practice_is_a_data_set_that_it_can_go_on_from(monkeypatch, capsys):
    monkeypatch.setattr("tempo_agents.making.trial.LEAST_WINDOWS", 2)
    shutil.copytree(WEIGHTS / "best/gympusht", "mine")
    command = "make --from mine --task gympusht-noise --practise 20 --minutes 0.1"
    assert main(command.split()) == 0 and "episodes practised" in capsys.readouterr().out
    played = open_dataset("runs/mine-practised/practice.h5")
    assert played.lengths.tolist() == [61] * 20 and main(["inspect", played.name]) == 0
    assert main(["make", "--from", "mine", "--dataset", played.name, "--minutes", "0.1"]) == 0
    old, new = (TempoAgent.from_pretrained(one) for one in ("mine", "runs/mine-more"))
    assert new.parts.sensors.position == old.parts.sensors.position
    assert new.metric.own_goal.has(new.decider.encode_goals(new.parts.goal)[0]).all()


def test_a_benchmarks_one_goal_is_shown_with_the_pusher_anywhere_but_on_the_block():
    with resolve("gympusht").task.make_simulator() as simulator:
        goals = np.stack([simulator.own_window(seed).goal.state for seed in range(30)])
    assert not np.ptp(goals[:, 2:], axis=0).any() and goals[:, :2].std(0).min() > 80
    assert np.linalg.norm(goals[:, :2] - goals[:, 2:4], axis=1).min() > 30


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--from lewm/tworoom", "something to learn from"),
        ("--from lewm/tworoom --practise 5", "practise must be"),
        ("--from lewm/cube --task tworoom --practise 20", "2 action axes, and the agent 5"),
        ("--from lewm/cube --dataset robot.npz#front", "2 action axes, and lewm/cube 5"),
        ("--from lewm/tworoom --dataset robot.npz#front,joints", "other columns"),
        ("--dataset robot.npz#front --practise 20", "needs an env"),
        ("--dataset robot.npz#front robot.npz#front,joints", "sensors: front, joints of 2"),
        ("--from quick --practise 20 --out quick --overwrite", "which it is made from"),
        ("--task tworoom-blur", "plain task"),
        ("--from a --from b --practise 20", "given twice"),
    ],
)
def test_what_it_cannot_go_on_from_is_refused_before_any_work(flags, message, quick, in_tmp, capsys):
    np.savez("robot.npz", **robot_recording(10, 25))
    assert main(["make", *flags.split()]) == 2 and message in capsys.readouterr().err
    assert json.loads((in_tmp / quick / "config.json").read_bytes()) and not list(in_tmp.glob("runs/*"))


@pytest.mark.slow
def test_another_robot_inherits_no_way_to_hold(in_tmp):
    rows = robot_recording(10, 30)
    np.savez(
        "robot.npz",
        **{
            name: rows[name].repeat(4, 1).repeat(3, 2) if name == "front" else rows[name]
            for name in ("front", "action", "ep_len")
        },
    )
    assert main(["make", "--from", "best/tworoom", "--dataset", "robot.npz", "--minutes", "0.1"]) == 0
    new = TempoAgent.from_pretrained("runs/best-tworoom-more")
    assert new.parts.hold is None and not new.settings.stay and min(new.parts.actions.low) > 2


def test_goals_in_order_are_matched_in_their_order():
    goal, there_and_back = ((table(30, 0),), (table(10, 0),)), [table(10, 0), table(30, 0), table(10, 0)]
    assert (
        _least_mismatch(np.stack(there_and_back), goal, 1)
        == 0
        < _least_mismatch(np.stack(there_and_back[:2]), goal, 1)
    )
