"""Each stage can be someone's own, and nothing of theirs is dropped in silence."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tempo_agents import InputError, TempoAgent, evaluate, stages
from tempo_agents.cli import evaluate as evaluate_command
from tempo_agents.cli import main
from tempo_agents.experiments.arms import paper_arms
from tempo_agents.experiments.results import Results
from tempo_agents.metric import TemporalMetric
from tempo_agents.planning import Settings, TempoCost
from tempo_agents.subgoals import Subgoal
from tempo_agents.world_models import CompactWorldModel
from tempo_agents.world_models.protocol import weights_hash

from helpers import ROOT, starts
from outside_lab import nearest_approach
from outside_lab.stages import Partway, Undimmed, held_action

OBS, GOALS = starts(2)


def same_plans(one, other):
    return np.array_equal(one.plan(OBS, GOALS), other.plan(OBS, GOALS))


def test_their_encoder_reads_frames_and_goals(agent):
    dim = agent.with_settings(encoder=Undimmed(agent.world_model))
    assert np.array_equal(
        dim.steps_to_goal(OBS // 2, GOALS // 2), agent.steps_to_goal(OBS // 2 * 2, GOALS // 2 * 2)
    )


def test_their_subgoal_is_the_target_of_their_search(agent):
    problems = []
    mine = agent.with_settings(
        subgoals=Partway(0.25), search=lambda one: problems.append(one) or held_action(one)
    )
    plan = mine.plan(OBS[0], GOALS[0])
    (problem,), here, goal = problems, agent.encode(OBS[0]), agent.encode(GOALS[0])
    torch.testing.assert_close(problem.target, 0.75 * here + 0.25 * goal)
    assert torch.equal(problem.context[:, -1], here) and (plan == plan[0]).all()


def test_their_search_reaches_goals(agent):
    results = evaluate(
        {"mine": agent.with_settings(search=held_action)}, "tworoom", windows=10, image_size=32
    )
    assert results.rows()[2]["success"] >= 70
    assert results.record["arms"]["mine"]["settings"]["search"] == "outside_lab.stages.held_action"


def test_a_stage_has_state_for_each_episode_and_learns_from_each(agent):
    class Counting:
        def __init__(self):
            self.plans, self.episodes = 0, []

        def start(self, generator):
            return Counting()

        def aim(self, latent, goal):
            self.plans += 1
            return Subgoal(goal, [self.plans], np.full((5, 2), 0.1 * self.plans, np.float32))

        def learn(self, latents, blocks):
            self.episodes.append((len(latents), blocks[:, 0].tolist()))

    mine = agent.with_settings(subgoals=Counting()).train(metric=False)
    for step in range(11):
        mine.act(OBS, GOALS, first=[False, step == 5])
    assert mine.routes == [[3], [2]]
    mine.reset()
    assert mine.settings.subgoals.episodes == [(3, pytest.approx([0.1, 0.2])), (2, pytest.approx([0.1]))]
    assert mine.provenance["subgoals_episodes"] == 3
    assert mine.with_settings().settings.subgoals is not mine.settings.subgoals


def test_a_new_built_in_stage_is_one_registry_line(agent, monkeypatch, tmp_path):
    monkeypatch.setitem(stages.BUILT_IN["search"], "held", lambda *_: held_action)
    agent.with_settings(search="held").save_pretrained(tmp_path / "agent")
    loaded = TempoAgent.from_pretrained(tmp_path / "agent", device="cpu")
    assert same_plans(loaded, agent.with_settings(search=held_action))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search": lambda problem: problem.target}, r"search must return \(B, H, A\)"),
        ({"search": "beam"}, "Choose from: cem, icem, guided"),
        ({"subgoals": held_action}, "must have aim"),
        ({"subgoals": type("Bad", (), {"aim": lambda *_: None})()}, "aim must return a finite latent"),
        ({"encoder": lambda frames: frames.float().mean((1, 2))}, "encoder must give 32 values, got 3"),
        ({"subgoals": Partway(), "route": True}, "route and subgoals replace the same stage"),
        ({"search": held_action, "prior": True}, "prior and search replace the same stage"),
        ({"encoder": held_action, "adapt": True}, "adapt and encoder replace the same stage"),
    ],
)
def test_a_stage_that_cannot_work_is_named(agent, settings, message):
    with pytest.raises(InputError, match=message):
        agent.with_settings(**settings).plan(OBS, GOALS)


@pytest.mark.parametrize(
    "part",
    [{"cost": nearest_approach}, {"search": held_action}, {"subgoals": Partway()}],
    ids=lambda one: next(iter(one)),
)
def test_saving_and_loading_name_the_code_that_stays_out(agent, part, tmp_path, caplog):
    (name,), mine = part, agent.with_settings(**part)
    mine.save_pretrained(tmp_path / "agent")
    assert f"code of your {name} is not saved" in caplog.text
    assert same_plans(TempoAgent.from_pretrained(tmp_path / "agent", device="cpu", **part), mine)
    with pytest.raises(InputError, match=f"pass that as {name}="):
        TempoAgent.from_pretrained(tmp_path / "agent")
    assert same_plans(TempoAgent.from_pretrained(tmp_path / "agent", device="cpu", **{name: None}), agent)


@pytest.mark.parametrize(
    ("short", "choice"),
    [
        ({"route": True}, {"subgoals": "route"}),
        ({"adapt": True}, {"encoder": "adapt"}),
        ({"prior": True, "route": True}, {"search": "guided", "subgoals": "route"}),
        ({"preset": "fast"}, {"search": "icem"}),
    ],
)
def test_every_spelling_of_a_stage_is_the_same_choice(agent, short, choice):
    assert agent.with_settings(**short).settings == agent.with_settings(**choice).settings != agent.settings
    assert Settings(**short) == Settings(**choice) == Settings(**Settings(**short).plain())


def test_turning_a_search_off_leaves_the_preset():
    assert Settings(prior=True, preset="fast").changed(prior=False).search == "icem"
    assert Settings(prior=True).changed(preset="fast").search == "guided"
    assert Settings(search=held_action).changed(prior=False, solver=None).search is held_action
    assert Settings(solver=held_action).changed(solver=None) == Settings()


def test_a_stage_that_is_a_module_gets_its_weights_back(agent, tmp_path):
    agent.with_settings(subgoals=Partway(0.25)).save_pretrained(tmp_path / "agent")
    assert TempoAgent.from_pretrained(tmp_path / "agent", subgoals=Partway()).settings.subgoals.share == 0.25


def test_a_setting_that_their_cost_ignores_is_named(agent, caplog):
    mine = agent.with_settings(cost=nearest_approach)
    assert "ignores" not in caplog.text
    mine.with_settings(weight=0)
    assert "Your cost replaces ours, so it ignores weight" in caplog.text


def test_the_papers_arms_are_the_papers_beside_their_cost(agent):
    flat, tempo, mine = paper_arms(agent.with_settings(cost=nearest_approach)).values()
    assert same_plans(flat, agent.with_settings(weight=0)) and same_plans(tempo, agent)
    assert mine.settings.cost is nearest_approach


@pytest.mark.parametrize("held_by", ["object", "closure"])
def test_a_cost_that_is_built_on_the_metric_follows_each_copy(agent, held_by):
    cost = TempoCost(agent.metric) if held_by == "object" else lambda *given: TempoCost(agent.metric)(*given)
    before, mine = weights_hash(agent.metric), agent.with_settings(cost=cost).with_settings()
    mine.learner.learn(5)
    assert same_plans(mine, mine.with_settings(cost=None)) and not same_plans(mine, agent)
    assert weights_hash(agent.metric) == before


def test_what_is_assigned_is_what_plans(agent):
    torch.manual_seed(0)
    original, other = agent.with_settings(), TemporalMetric(32)
    other.displacement.fill_(100)
    agent.metric = other
    assert same_plans(agent, TempoAgent(replace(original.parts, metric=other), agent.settings, agent.device))
    assert not same_plans(agent, original) and agent.learner.metric is agent.parts.metric is other
    agent.cost = nearest_approach
    assert same_plans(agent, original.with_settings(cost=nearest_approach))
    agent.settings = original.settings.changed(weight=0)
    assert same_plans(agent, original.with_settings(weight=0))


def test_a_subclass_of_our_model_saves_its_weights(agent, dataset, tmp_path):
    class Halved(CompactWorldModel):
        def encode(self, frames):
            return super().encode(frames) / 2

    model = Halved(agent.world_model.config)
    model.load_state_dict(agent.world_model.state_dict())
    mine = TempoAgent.fit(model, dataset, steps=2, device="cpu", iterations=2)
    mine.save_pretrained(tmp_path / "agent")
    with pytest.raises(InputError, match="world_model="):
        TempoAgent.from_pretrained(tmp_path / "agent")
    loaded = TempoAgent.from_pretrained(tmp_path / "agent", world_model=Halved(model.config), device="cpu")
    assert type(loaded.world_model) is Halved and same_plans(loaded, mine)


def test_evaluate_runs_a_folder_as_it_was_saved_too(in_tmp):
    folder = ROOT / "tests/release/617260b/agent"
    flags = ["--model", str(folder), "--windows", "1", "--image-size", "32", "--gif-windows", "0"]
    assert main(["evaluate", *flags, "--iterations", "2", "--out", "run"]) == 0
    arms = Results.load("run").record["arms"]
    saved = arms["route + adapt, as saved (ours)"]
    assert saved["guide_sha256"] and saved["tuned_encoder_sha256"] and not arms["TEMPO"]["guide_sha256"]
    assert saved["settings"] == TempoAgent.from_pretrained(folder).settings.plain()
    assert (arms["TEMPO"]["settings"]["samples"], arms["TEMPO"]["settings"]["iterations"]) == (300, 2)


@pytest.mark.parametrize(
    ("saved", "flags", "name"),
    [
        ({"horizon": 2, "execute": 2, "preset": "fast"}, {}, "as saved"),
        ({"prior": True, "refinements": 0}, {"prior": True}, "prior, as saved (ours)"),
        ({"route": True, "preset": "fast"}, {"route": True}, "route, as saved (ours)"),
        ({"route": True}, {"route": True}, "route (ours)"),
        ({}, {}, "TEMPO"),
    ],
)
def test_one_arm_has_all_the_saved_settings(tmp_path, saved, flags, name):
    agent = TempoAgent.from_pretrained("lewm/tworoom", **saved)
    agent.save_pretrained(tmp_path / "agent")
    arms = evaluate_command.Command(model=str(tmp_path / "agent"), **flags)._arms()
    assert [one for one, arm in arms.items() if arm.settings == agent.settings] == [name]


def test_a_metric_that_is_assigned_keeps_the_scale_and_can_be_saved(agent, tmp_path):
    scale = agent.metric.displacement.item()
    agent.metric = TemporalMetric(32, width=8, outputs=4)
    agent.save_pretrained(tmp_path / "agent")
    assert agent.metric.displacement == scale
    assert same_plans(TempoAgent.from_pretrained(tmp_path / "agent", device="cpu"), agent)


def test_assigning_keeps_what_was_gathered_online(agent):
    learner = agent.with_settings(adapt=True, prior=True, rollouts=0).train()
    for _ in range(6):
        learner.act(OBS[0], GOALS[0])
    learner.cost = nearest_approach
    assert (
        learner.decider.stages.encoder.adapter.seen
        == len(learner.decider.stages.encoder.adapter.episodes)
        == 1
        and learner.training
    )


def test_a_subgoals_actions_are_checked_and_clipped(agent):
    def scripted(actions):
        return agent.with_settings(
            subgoals=type("Scripted", (), {"aim": lambda _, here, goal: Subgoal(goal, (), actions)})()
        )

    action = scripted(np.full((5, 2), 9.0)).act(OBS[0], GOALS[0])
    assert action.tolist() == [1, 1] and action.dtype == np.float32
    with pytest.raises(InputError, match="whole blocks of 5"):
        scripted(np.zeros((3, 2))).act(OBS[0], GOALS[0])


def test_the_papers_arms_have_none_of_our_stages(agent):
    assert same_plans(paper_arms(agent.with_settings(search="guided", subgoals="learned"))["TEMPO"], agent)
