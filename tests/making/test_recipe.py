"""The parts of the one recipe, each on latents whose right answer is known."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tempo_agents import TempoAgent, muon, networks
from tempo_agents.cli import main
from tempo_agents.making import trial
from tempo_agents.making.choosing import choose
from tempo_agents.making.episodes import encode_some
from tempo_agents.metric import Track
from tempo_agents.metric.bootstrapped import Bootstrapped
from tempo_agents.metric.buffer import thinned
from tempo_agents.metric.own_goal import OwnGoal
from tempo_agents.metric.protocol import distance
from tempo_agents.planning import TempoCost
from tempo_agents.prior.flow import FlowPrior
from tempo_agents.prior.flow_examples import Landing, Progress
from tempo_agents.prior.hindsight import Hindsight
from tempo_agents.subgoals.proposed import ProposedSubgoals, Proposer
from tempo_agents.world_models import CompactConfig
from tempo_agents.world_models.compact.encoders import CoreHead
from tempo_agents.world_models.protocol import FrozenModel, weights_hash
from tempo_agents.world_models.recipe import Recipe
from tempo_agents.world_models.training import optimisation, train_world_model
from tempo_agents.world_models.training.camera import disturb, recolour
from tempo_agents.world_models.training.clips import Clips
from tempo_datasets import Episode, InputError, open_dataset, write_episodes

from helpers import interrupt_call, starts
from outside_lab.own import robot_recording

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def narrow_networks(monkeypatch):
    monkeypatch.setattr(networks, "WIDTH", 32)


def line(first, last, rows):
    return torch.linspace(first, last, rows)[:, None]


@given(st.lists(st.integers(1, 50), min_size=1, max_size=20), st.integers(1, 100))
def test_thinned_latents_are_spread_over_all_episodes(lengths, most):
    rows = torch.arange(sum(lengths))[:, None]
    (kept,) = thinned([Track(one, 5) for one in rows.split(lengths)], most)
    assert min(most, len(rows)) / 2 <= len(kept.latents) <= most
    assert torch.equal(kept.latents, rows[:: kept.stride // 5])


def test_the_distance_joins_episodes_and_takes_the_quicker_way():
    """No episode goes from -1 to 1, and none goes back."""
    tracks = [Track(line(-1, 0, rows), 5) for rows in (11, 11, 41)] + [Track(line(0, 1, 11), 5)] * 2
    with networks.seeded(0):
        metric = Bootstrapped(1)
    metric.set_scale(torch.cat([one.latents for one in tracks]))
    metric.fit(tracks, 1000, 0)
    left, right = torch.tensor([[-1.0], [1.0]])
    assert 70 < 25 * metric.distance(left, right) < 160  # the quick way is 100 steps, and the slow one 250
    assert metric.distance(right, left) > 2 * metric.distance(left, right)


def test_each_goal_of_a_batch_gets_its_own_kind_of_distance():
    with networks.seeded(0):
        metric, here, goals = Bootstrapped(3), torch.randn(4, 1, 3), torch.randn(2, 3)
        general, metric.own_goal = distance(metric, here, goals), OwnGoal(goals[:1])
    own = metric.own_goal(here)
    assert distance(metric, here, goals).equal(torch.cat([own, general[:, 1:]], 1))
    assert distance(metric, here, goals[[0, 0]]).equal(own.expand(-1, 2))


def walks(blocks=40):
    """On a line, from -2 to 2 and back, by an action of the move's sign."""
    ways = [(line(-2 * sign, 2 * sign, blocks + 1), torch.full((blocks, 1), 1.0 * sign)) for sign in (1, -1)]
    return Hindsight.of(ways)


@pytest.mark.parametrize("how", [{}, {"sharp": False}, {"muon": True}])
def test_the_prior_heads_for_its_target_and_does_not_average_the_ways(how):
    prior, here = FlowPrior.fit(walks(), 1, 400, 0, CPU, **how), torch.zeros(2, 1)
    noise = torch.randn(2, 20, 3, generator=torch.Generator().manual_seed(0))
    plans = prior(here, here, torch.zeros(2, 1), torch.tensor([[1.0], [-1.0]]), noise)
    assert plans.median(1).values.flatten().tolist() == pytest.approx([1] * 3 + [-1] * 3, abs=0.2)


def test_a_prior_and_a_proposer_allow_for_light_that_has_changed_since_the_goals_picture():
    keypoint = torch.randn(82, 1, generator=torch.Generator().manual_seed(0)) / 5
    plain = replace(walks(), latents=torch.cat([walks().latents, keypoint], 1))
    lit = replace(plain, recoloured=plain.latents + 1)  # which moves the core, and shows in a keypoint
    here, goal, noise = torch.ones(1, 2), torch.tensor([[0.5, 0.0]]), torch.zeros(1, 1, 3)
    moves = [
        FlowPrior.fit(one, 1, 800, 0, CPU)(here, here, noise[0, :, :1], goal, noise)[0, 0, 0].item()
        for one in (plain, lit)
    ]
    assert moves[0] < 0 and moves[1] == pytest.approx(1, abs=0.2)
    # Five blocks on from 0 is 0.5, and from where it seems to be 1.5.
    subgoal = Proposer.fit(lit, 1, 800, 0, CPU)(here[0], here[0], 4 * goal[0], torch.zeros(1, 1))
    assert subgoal[0, 0].item() == pytest.approx(0.5, abs=0.15)


def test_recoloured_episodes_are_the_same_ones_each_under_one_light_and_with_their_joints(tmp_path):
    rows = robot_recording(20, 30)
    rows["front"][:] = 60, 120, 180
    data = open_dataset(rows, ["front", "joints"])
    model = train_world_model(data, tmp_path / "model", Recipe("actions", 1, 4, encoder="deep"))
    model.encode = lambda frames: torch.cat([one[:, 0, 0] for one in model.encoder.tiles(frames)[:2]], 1)
    plain, lit = (
        torch.stack([one.latents for one in tracks])
        for tracks, _ in (
            encode_some(FrozenModel(model, CPU), data, 5, 0, 60, recoloured=one) for one in (0, 1)
        )
    )
    assert plain[..., 3:].equal(lit[..., 3:]) and plain[..., 3:].std(1).any()
    assert not lit[..., :3].std(1).any() and len(lit[:, 0, :3].unique(dim=0)) == len(lit) > 1


def test_a_prior_that_lands_goes_only_as_far_as_a_near_goal_and_then_holds_still():
    here, goals = torch.zeros(4, 1), torch.tensor([[0.15], [-0.35], [0.0], [2.0]])
    recorded = walks(8)  # a block of 0.5 stands well out of the noise on targets
    landing, passing = (
        FlowPrior.fit(recorded, 1, 1500, 0, CPU, landing=one)(here, here, here, goals, torch.zeros(4, 1, 3))
        for one in (Landing(0.15, torch.zeros(1)), None)
    )
    assert landing.flatten().tolist() == pytest.approx([0.3, 0, 0, -0.7, 0, 0, 0, 0, 0, 1, 1, 1], abs=0.2)
    assert passing[:2].abs().min() > 0.7


def test_with_one_goal_a_prior_does_not_tell_demonstrations_apart_by_their_ends():
    """Two ways from one start. If their ends show one goal, either way will do for either end."""
    along = torch.linspace(0, 1, 21)
    ways = [(torch.stack([along, side * along], 1), torch.full((20, 1), float(side))) for side in (1, -1)]
    ends, here = torch.stack([latents[-1] for latents, _ in ways]), torch.zeros(1, 2)
    noise = torch.randn(1, 200, 3, generator=torch.Generator().manual_seed(0))

    def share(progress):
        prior = FlowPrior.fit(Hindsight.of(ways), 2, 600, 0, CPU, progress=progress)
        return (prior(here, here, here[:, :1], ends[:1], noise)[..., 0, 0] > 0).float().mean()

    assert 0.25 < share(Progress(ends)) < 0.8 < share(None)


@pytest.mark.parametrize(("episodes", "noise"), [(10, 0.3), (825, 0.1), (3000, 0.03)])
def test_the_prior_gets_more_noise_the_less_data_there_is(episodes, noise, in_tmp):
    still = Episode(np.zeros((21, 16, 16, 3), np.uint8), np.zeros((100, 2), np.float32), 5)
    write_episodes("data.h5", [still] * episodes, {})
    assert choose(open_dataset("data.h5"), 0, CPU).recipe(None).schedule.prior_noise == noise


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["--cameras", "front"], ["--cameras", "front", "--proprio", "joints"]])
def test_recordings_of_one_job_give_an_agent_that_needs_no_goal(columns, in_tmp, monkeypatch):
    np.savez("robot.npz", **(rows := robot_recording(10, 40)))
    given, fit = [], FlowPrior.fit
    monkeypatch.setattr(FlowPrior, "fit", lambda *on, **how: given.append((on[-1], how)) or fit(*on, **how))
    assert main(["make", "--dataset", "robot.npz", *columns, "--one-goal", "--minutes", "0.1"]) == 0
    agent, ((ends, how),) = TempoAgent.from_pretrained("runs/robot-agent"), given
    assert (how["noise"], agent.settings.subgoals) == (0.3, "goal")
    (examples,) = agent.parts.goal
    np.testing.assert_allclose(agent.decider.model.encode(np.stack(examples)), ends.examples, atol=1e-3)
    assert agent.act({name: rows[name][0] for name in ("front", "joints")}).shape == (2,)


@pytest.mark.parametrize("task", ["TwoRoom", None])
def test_a_prior_lands_only_where_0_is_known_to_be_no_move(task, dataset, tmp_path, monkeypatch):
    write_episodes(tmp_path / "data.h5", dataset.read(range(10)), {"task": task} if task else {})
    data, given, fit = open_dataset(tmp_path / "data.h5"), [], FlowPrior.fit
    monkeypatch.setattr(FlowPrior, "fit", lambda *on, **how: given.append(how["landing"]) or fit(*on, **how))
    model = train_world_model(data, tmp_path / "model", Recipe("actions", 1, 4, encoder="deep"))
    actions = TempoAgent.fit(model, data, steps=1, metric="bootstrapped", prior=True).parts.actions
    if task:
        still = given[0].still.view(5, 2).numpy() * actions.std + actions.mean
        np.testing.assert_allclose(still, 0, atol=1e-6)
    else:
        assert given == [None]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "hold"), [(None, "zero"), ("TwoRoom", "repeat")])
def test_the_users_way_to_hold_decides_whether_the_prior_lands(task, hold, dataset, in_tmp, monkeypatch):
    write_episodes("data.h5", dataset.read(range(10)), {"task": task} if task else {})
    given, fit = [], FlowPrior.fit
    monkeypatch.setattr(FlowPrior, "fit", lambda *on, **how: given.append(how["landing"]) or fit(*on, **how))
    monkeypatch.setattr(trial, "ARMS", dict(list(trial.ARMS.items())[:1]))
    assert main(["make", "--dataset", "data.h5", "--hold", hold, "--minutes", "0.1", "--out", "mine"]) == 0
    assert [one is not None for one in given] == [hold == "zero"]
    assert TempoAgent.from_pretrained("mine").parts.hold == hold


def test_a_sharp_prior_finds_its_way_by_keypoints_that_the_core_lacks():
    recorded = walks()
    recorded = replace(recorded, latents=torch.nn.functional.pad(recorded.latents, (1, 0)))
    prior, here = FlowPrior.from_tensors(FlowPrior.fit(recorded, 1, 400, 0, CPU).tensors()), torch.zeros(2, 2)
    plans = prior(here, here, torch.zeros(2, 1), torch.tensor([[0, 1.0], [0, -1.0]]), torch.zeros(2, 1, 3))
    assert plans[:, 0, 0, 0].tolist() == pytest.approx([1, -1], abs=0.2)


@pytest.mark.parametrize("how", [{}, {"muon": True}])
def test_the_cost_chooses_among_subgoals_that_lie_a_few_blocks_on(how):
    proposer, (here, goal) = Proposer.fit(walks(), 1, 400, 0, CPU, **how), torch.tensor([[0.0], [1.8]])
    near, far = (
        ProposedSubgoals(proposer, cost, 32, True)
        .start(torch.Generator().manual_seed(0))
        .aim(here, goal)
        .item()
        for cost in (TempoCost(None, 0), lambda *given: -TempoCost(None, 0)(*given))
    )
    assert near == pytest.approx(0.5, abs=0.2) and far < near


@given(st.integers(0, 2**32 - 1))
def test_a_disturbed_frame_keeps_a_small_thing_near_its_place(seed):
    frames = np.full((8, 64, 64, 3), 40, np.uint8)
    frames[:, 19:22, 39:42] = 255
    disturb(frames, np.random.default_rng(seed))
    light = frames.sum(-1).reshape(8, -1)
    assert np.abs(np.column_stack(np.divmod(light.argmax(1), 64)) - (20, 40)).max() <= 3
    assert len({one.tobytes() for one in frames}) > 1


@given(st.integers(0, 2**32 - 1))
def test_a_recoloured_frame_moves_nothing_and_keeps_grey_grey_and_red_red(seed):
    frames = np.full((8, 16, 16, 3), 100, np.uint8)
    frames[:, 3, 5] = 200, 30, 30
    recolour(frames, np.random.default_rng(seed))
    assert np.argwhere((frames != frames[:, :1, :1]).any((0, 3))).tolist() == [[3, 5]]
    assert np.ptp(frames[:, 0, 0], axis=1).max() <= 1 and not frames[:, 3, 5].argmax(1).any()
    assert len({one.tobytes() for one in frames}) > 1


def test_the_coming_actions_stay_inside_their_episode():
    episodes = [
        Episode(np.zeros((3, 8, 8, 3), np.uint8), first + np.arange(10)[:, None], 5) for first in (0, 100)
    ]
    coming = Clips(episodes, 6, CompactConfig(1, 8)).coming(torch.tensor([1, 3]), 2)
    assert coming.flatten(1).tolist() == [[5, 6, 7, 8, 9] + [9] * 5, list(range(100, 110))]


def test_summed_actions_differ_by_the_blocks_between_two_frames():
    episodes = [Episode(np.zeros((3, 8, 8, 3), np.uint8), np.full((10, 1), one), 5) for one in (4.0, 0.0)]
    sums = Clips(episodes, 6, CompactConfig(1, 8)).summed(torch.tensor([[0, 2], [3, 4]]))
    assert sums.diff(dim=1).flatten().tolist() == [4, -2]


@given(st.integers(0, 2**32 - 1), st.integers(1, 12), st.integers(1, 12))
def test_muon_steps_about_as_far_in_every_direction(seed, rows, columns):
    matrix = torch.randn(rows, columns, generator=torch.Generator().manual_seed(seed))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    step = muon.orthogonal(left * torch.logspace(0, -2, len(right)) @ right)
    sizes = (left.T @ step @ right.T).diagonal()
    assert sizes.min() > 0.6 and sizes.max() < 1.25


OURS = Recipe("actions", 40, 4, 1e-2, encoder="deep", auxiliary_weight=1, muon=True, recolour=True)


def redrawn(dataset, indices, path):
    episodes = (replace(one, frames=one.frames[..., ::-1]) for one in dataset.read(indices))
    write_episodes(path, episodes, dataset.record)
    return open_dataset(path)


def test_twins_get_the_latents_of_the_frames_that_they_redraw(dataset, tmp_path):
    twins, (unseen,) = redrawn(dataset, range(5), tmp_path / "twins.h5"), dataset.read([9])

    def gap(name, **given):
        model = train_world_model(dataset, tmp_path / name, OURS, **given)
        frames = torch.from_numpy(unseen.frames)
        return (model.encode(frames) - model.encode(frames.flip(-1))).norm() / model.encode(frames).std(
            0
        ).norm()

    assert gap("with", twins=twins) < 0.7 * gap("without")
    with pytest.raises(InputError, match="not the first episodes"):
        gap("others", twins=redrawn(dataset, [1, 2], tmp_path / "others.h5"))


def test_recolouring_steadies_the_latent_under_the_colour_jitter_of_evaluation(dataset, tmp_path):
    with gym.make("tempo_envs:tempo/TwoRoom-v0", image_size=32, shift="colour_jitter") as env:
        pairs = [(env.reset(seed=seed)[0], env.unwrapped.render()) for seed in range(20)]
    jittered, clean = torch.from_numpy(np.array(pairs)).unbind(1)

    def gap(recolour):
        model = train_world_model(dataset, tmp_path / str(recolour), replace(OURS, recolour=recolour))
        return (model.encode(jittered) - model.encode(clean)).norm() / model.encode(clean).std(0).norm()

    assert 0 < gap(True) < 0.7 * gap(False)


@pytest.mark.slow
def test_with_the_servo_loss_the_keypoints_hold_a_faint_cue_of_the_next_move(tmp_path):
    """Bright things wander about and mean nothing. A dim one's place gives the action."""
    rng = np.random.default_rng(0)

    def episode():
        frames, rows = np.zeros((11, 32, 32, 3), np.uint8), np.arange(11)
        for colour, side in ((200, 0, 0), 5), ((0, 200, 0), 5), ((0, 0, 200), 5), (60, 2):
            places = rng.integers(27, size=(11, 2))
            for row, (y, x) in zip(rows, places, strict=True):
                frames[row, y : y + side, x : x + side] = colour
        return Episode(frames, places[:-1].repeat(5, 0).astype(np.float32) / 13 - 1, 5)

    write_episodes(tmp_path / "data.h5", episodes := [episode() for _ in range(150)], {})
    frames = torch.from_numpy(np.concatenate([one.frames[:-1] for one in episodes]))
    moves = np.concatenate([one.actions[::5] for one in episodes])

    def unexplained(servo):
        recipe = replace(OURS, steps=150, batch_size=8, servo=servo)
        model = train_world_model(tmp_path / "data.h5", tmp_path / str(servo), recipe)
        keypoints = model.encode(frames)[:, model.core :].detach().double().numpy()
        return np.linalg.lstsq(keypoints - keypoints.mean(0), moves)[1].sum() / np.square(moves).sum()

    assert unexplained(True) < 0.7 * unexplained(False)


def test_a_resumed_encoder_equals_an_unbroken_one(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(optimisation, "CHECKPOINT_EVERY", 2)
    whole = train_world_model(dataset, tmp_path / "whole", recipe := replace(OURS, steps=5, servo=True))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_call(patch, Clips, "summed", 4)
        train_world_model(dataset, tmp_path / "broken", recipe)
    assert weights_hash(train_world_model(dataset, tmp_path / "broken", recipe)) == weights_hash(whole)


@pytest.mark.parametrize(("fps", "block"), [(None, 5), (10, 5), (20, 5), (30, 10)])
def test_blocks_suit_the_recordings_rate(fps, block):
    data = open_dataset(robot_recording(10, 90), ["front"])
    data.record["fps"] = fps
    recipe = choose(data, 0, CPU).recipe(None)
    assert (recipe.training.action_block, recipe.training.model_image_size) == (block, 24)
    assert recipe.schedule.kappa == recipe.settings["horizon"] * block <= 45


@pytest.mark.parametrize("spread", [1e-4, 1e-2, 1])
def test_still_keypoints_cannot_shrink_the_core(spread):
    """If they could, training would still them, since two of its losses would then vanish."""
    cores = CoreHead(96, 32)(spread * torch.randn(256, 96))[:, :32]
    assert cores.std(0).tolist() == pytest.approx([1] * 32, abs=0.01)


def test_its_agent_is_saved_whole_and_plans_alike_in_any_batch(dataset, tmp_path):
    recipe = Recipe("actions", 3, 4, augment=True, encoder="deep", rollout_steps=2)
    model = train_world_model(dataset, tmp_path / "model", recipe)
    settings = {"subgoals": "proposed", "prior": True, "rollouts": 4, "device": "cpu"}
    agent, (frames, goals) = (
        TempoAgent.fit(model, dataset, steps=2, metric="bootstrapped", **settings),
        starts(2),
    )
    agent.save_pretrained(tmp_path / "agent")
    loaded = TempoAgent.from_pretrained(tmp_path / "agent", device="cpu")
    assert np.array_equal(agent.plan(frames, goals)[1], loaded.plan(frames[1], goals[1]))
    assert agent.encode(frames).shape == (2, 32 + 96)
    # Adaptation holds an encoder to these.
    assert [len(one.latents) for one in loaded.parts.expert] == [
        len(one.latents) for one in agent.parts.expert
    ]
    assert agent.with_settings(horizon=2, execute=1).plan(frames, goals).shape == (2, 10, 2)


@pytest.mark.parametrize(("device", "foreach"), [("cpu", True), ("meta", None)])
def test_only_a_cpu_is_told_how_to_clip_gradients(device, foreach, monkeypatch):
    """MPS raises if it is told to use foreach."""
    asked = []
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *_, foreach: asked.append(foreach))
    network = torch.nn.Linear(1, 1, device=device)
    networks.take_step(network, network.weight.sum(), torch.optim.SGD(network.parameters()))
    assert asked == [foreach]
