import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions

from tempo_agents import InputError, TempoAgent, evaluate
from tempo_agents.cli import main
from tempo_agents.experiments import online
from tempo_agents.experiments.arms import WrongGoal, control_arms
from tempo_agents.experiments.online import learn_online
from tempo_agents.experiments.results import Results
from tempo_agents.metric import Track
from tempo_agents.prior.hindsight import FARTHEST_GOAL, Hindsight
from tempo_agents.prior.network import MODES, Mixture
from tempo_agents.world_models import FullConfig, FullWorldModel, protocol
from tempo_agents.world_models.protocol import weights_hash
from tempo_envs.collection import Collection, collect

from helpers import QUICK_FLAGS, interrupt_call, starts
from outside_lab import PUCK, CentroidModel

OBS, GOALS = starts(3)


@pytest.fixture
def guided():
    return TempoAgent.from_pretrained("lewm/tworoom", prior=True, rollouts=8, device="cpu")


@given(st.lists(st.integers(1, 100), max_size=4), st.sampled_from([1, 5]))
def test_an_example_pairs_a_latent_with_its_own_block_and_a_later_goal(lengths, stride):
    """Each latent and each action holds its episode and its step."""
    steps = [
        1000 * episode + np.arange(length * stride + 1.0) for episode, length in enumerate([5, *lengths])
    ]
    tracks = [Track(torch.tensor(one[::stride, None]).float(), stride) for one in steps]
    recorded = Hindsight.recorded(tracks, [one[:-1, None] for one in steps], 5)
    here, before, last, goal, block = recorded.sample(200, np.random.default_rng(0))
    assert torch.equal(block, here + torch.arange(5)) and torch.equal(here // 1000, goal // 1000)
    assert ((goal - here >= 5) & (goal - here <= 5 * FARTHEST_GOAL)).all()
    fresh = before == here
    assert torch.equal(last, torch.where(fresh, 0, here + torch.arange(-5, 0))) and fresh.any()


def test_the_likelihood_is_that_of_torchs_mixture():
    torch.manual_seed(0)
    mixture, values = Mixture.of(torch.randn(6, MODES * 7)), torch.randn(6, 3)
    normals = distributions.Independent(distributions.Normal(mixture.means, mixture.log_stds.exp()), 1)
    expected = -distributions.MixtureSameFamily(
        distributions.Categorical(logits=mixture.logits), normals
    ).log_prob(values)
    torch.testing.assert_close(mixture.surprise(values), expected / 3 - float(np.log(2 * np.pi)) / 2)


def test_a_prior_on_their_model_reaches_goals_alone_and_not_wrong_ones(tmp_path):
    data = collect(PUCK, tmp_path / "puck.h5", Collection(40, frame_stride=1), workers=1)
    agent = TempoAgent.fit(CentroidModel(), data, kappa=10, max_gap=30, steps=200, prior=True, device="cpu")
    alone = agent.with_settings(rollouts=0)
    arms = {"guided": agent, "alone": alone, "wrong": WrongGoal(alone.with_settings())}
    *_, guided, alone, wrong = evaluate(
        arms, PUCK, windows=12, image_size=32, skip_solved=True, goal_offset=10
    ).rows()
    assert guided["success"] >= 90 and alone["success"] >= 60 > 35 > wrong["success"]


@pytest.mark.parametrize("chunk", [1, 2])
@pytest.mark.parametrize("more", [{}, {"subgoals": "learned"}, {"route": True}])
def test_it_acts_within_the_bounds_whatever_else_is_in_the_batch(guided, chunk, more, monkeypatch):
    monkeypatch.setitem(protocol.ENVS_AT_ONCE, "cpu", chunk)
    together, alone = guided.with_settings(**more), guided.with_settings(**more)
    for _ in range(11):
        actions = together.act(OBS, GOALS)
        assert np.array_equal(actions[2], alone.act(OBS[2], GOALS[2])) and np.abs(actions).max() <= 1


def test_it_plans_again_after_each_block_and_refining_never_raises_the_cost(guided, monkeypatch):
    def cost_of(agent):
        blocks = torch.from_numpy(agent.plan(OBS, GOALS)).view(3, 1, 5, 10)
        path = agent.world_model.rollout(
            agent.encode(OBS)[:, None].expand(-1, 3, -1), torch.zeros(3, 2, 10), blocks
        )
        each = agent.cost(path.transpose(1, 2), blocks.transpose(1, 2), agent.encode(GOALS))
        return each.amin(1) + 0.1 * each.mean(1)

    assert np.array_equal(guided.plan(OBS, GOALS), guided.with_settings(refinements=0).plan(OBS, GOALS))
    monkeypatch.setattr("tempo_agents.prior.search.TRUST", 1)  # for goals this far, it kept the prior's plan
    drawn, refined = cost_of(guided.with_settings(refinements=0)), cost_of(guided)
    assert (refined <= drawn + 1e-4).all() and (refined < drawn).any()
    searches = interrupt_call(monkeypatch, type(guided.decider.stages.search), "__call__", 0)
    for _ in range(11):
        guided.act(OBS[0], GOALS[0])
    assert len(searches) == 3


def test_a_full_size_model_is_rolled_out_from_the_frames_that_there_are(dataset, monkeypatch):
    sizes = {"encoder_depth": 1, "depth": 1, "heads": 2, "mlp_width": 8, "projector_width": 8}
    model = FullWorldModel(FullConfig(2, image_size=32, patch_size=16, **sizes))
    agent = TempoAgent.fit(model, dataset, steps=1, frames=50, prior=True, device="cpu")
    calls = interrupt_call(monkeypatch, model, "rollout", 0)
    agent.plan(OBS[0], GOALS[0])
    shapes = [(context.shape[1], past.shape[1]) for context, past, _ in calls]
    assert shapes == [(1, 0), (2, 1), (3, 2)] and len(calls[-1][0]) == 8

    calls.clear()
    agent.with_settings(refinements=4, horizon=10).plan(OBS[0], GOALS[0])
    assert len(calls) == 6 and calls[-1][2].shape[1:3] == (8, 5)


def test_it_learns_online_resumes_and_saves_what_it_learned(guided, tmp_path, monkeypatch):
    def learned(**keywords):
        learner = guided.with_settings()
        with torch.inference_mode():
            learn_online(
                learner, "tempo/TwoRoom-v0", rounds=2, episodes=2, metric=False, prior=True, **keywords
            )
        return learner

    def prior_of(agent):
        return weights_hash(agent.parts.prior.network)

    before, whole = prior_of(guided), learned()
    assert prior_of(whole) != before == prior_of(guided) and whole.provenance["prior_episodes"] == 4
    interrupt_call(monkeypatch, online, "roll_out", 2)
    with pytest.raises(KeyboardInterrupt):
        learned(checkpoint=tmp_path / "checkpoint.pt")
    learned(checkpoint=tmp_path / "checkpoint.pt").save_pretrained(tmp_path / "agent")
    assert prior_of(TempoAgent.from_pretrained(tmp_path / "agent")) == prior_of(whole)


def test_it_stays_fixed_by_default_while_the_rest_learns(guided):
    learner = guided.with_settings().train()
    for _ in range(11):
        learner.act(OBS, GOALS)
    learner.eval()  # which hands over the running episodes
    assert weights_hash(learner.parts.prior.network) == weights_hash(guided.parts.prior.network)
    assert learner.learner.buffer.own and "prior_episodes" not in learner.provenance


def test_the_rounds_of_adaptation_leave_it_as_it_is(guided, monkeypatch):
    calls = interrupt_call(monkeypatch, online, "roll_out", 0)
    arms = {"both": guided.with_settings(adapt=True, rollouts=0)}
    evaluate(arms, "tworoom-blur", windows=1, goal_offset=20, image_size=32, adapt_rounds=1)
    ((learner, *_),) = calls
    assert learner.provenance["adapt_episodes"] == 50 and "prior_episodes" not in learner.provenance
    assert weights_hash(learner.parts.prior.network) == weights_hash(guided.parts.prior.network)


def test_an_agent_without_one_says_how_to_get_it():
    with pytest.raises(InputError, match=r"no action prior.*tempo fit"):
        TempoAgent.from_pretrained("pldm/tworoom", prior=True)


def test_a_prior_that_acts_alone_has_no_controls_of_its_search():
    agent = TempoAgent.from_pretrained("lewm/tworoom", prior=True, rollouts=0)
    assert list(control_arms("prior", agent)) == ["prior, wrong goal (ours)"]


def test_fit_makes_one_and_evaluate_adds_its_controls(dataset, in_tmp):
    fit = ["--dataset", str(dataset.path), "--offline-steps", "3", "--online-rounds", "0", "--out", "mine"]
    assert main(["fit", "--model", "pldm/tworoom", *fit]) == 0
    small = ["--windows", "2", "--offset", "5", "--image-size", "32", "--gif-windows", "0", *QUICK_FLAGS]
    assert main(["evaluate", "--model", "mine", "--controls", *small]) == 2
    assert main(["evaluate", "--model", "mine", "--prior", "--controls", *small]) == 0
    arms = Results.load("runs/evaluate").record["arms"]
    assert [(name, arm["settings"]["weight"], arm["settings"]["rollouts"]) for name, arm in arms.items()][
        2:
    ] == [
        ("prior (ours)", 0.5, 64),
        ("prior, wrong goal (ours)", 0.5, 64),
        ("prior, no search (ours)", 0.5, 0),
        ("prior, flat cost (ours)", 0, 64),
    ]
    assert not arms["TEMPO"]["prior_sha256"]


@pytest.mark.parametrize(("rollouts", "usual"), [(16, 1), (0, 0.5)])
def test_at_temperature_0_every_plan_is_the_priors_middle_one(rollouts, usual):
    agent = TempoAgent.from_pretrained("best/pushobj", device="cpu", stay=False, rollouts=rollouts)
    views = starts(2, "tempo/PushObj-v0", **agent.env_kwargs)
    cold, warm, unset = (
        [agent.with_settings(temperature=temperature, seed=seed).plan(*views) for seed in (0, 1)]
        for temperature in (0, usual, None)
    )
    assert np.array_equal(*cold) and not np.allclose(*warm) and np.array_equal(warm, unset)
    with pytest.raises(InputError, match="temperature"):
        agent.with_settings(temperature=-1)
