"""TEMPO inside stable-worldmodel. Each solver's test runs on the wheel or on main, whichever has it."""

import numpy as np
import pytest
import stable_worldmodel as swm
import torch
from gymnasium.spaces import Box
from stable_worldmodel.data import HDF5Dataset
from stable_worldmodel.envs.two_room import ExpertPolicy

from tempo_agents import InputError, TempoAgent
from tempo_agents.decision import Decider
from tempo_agents.planning import TempoCost
from tempo_agents.swm import SwmWorldModel, TempoCostable, TempoObjective, TempoPolicy
from tempo_agents.world_models.wrapped import is_main_branch
from tempo_datasets import EpisodeFile

import reference
from helpers import QUICK, interrupt_call, starts

ON_MAIN = is_main_branch()
MEAN, STD = [0.1, -0.2], [0.5, 2.0]


@pytest.fixture(scope="module", params=["LeWM", "PLDM"])
def carried(request, dataset):
    model = reference.build(kind=request.param)
    wrapped = SwmWorldModel(model, MEAN, STD, image_size=28)
    return model, TempoAgent.fit(wrapped, list(dataset.read(range(3))), steps=5, device="cpu", **QUICK)


def raw(blocks):
    return blocks * torch.tensor(STD * 5) + torch.tensor(MEAN * 5)


@torch.no_grad()
def test_a_wrapped_model_rolls_out_as_it_does_from_frames(carried):
    model, agent = carried
    frames = torch.randint(256, (2, 3, 28, 28, 3), dtype=torch.uint8)
    past, candidates = torch.randn(2, 2, 10), torch.randn(2, 4, 5, 10)
    path = agent.world_model.rollout(agent.world_model.encode(frames), raw(past), raw(candidates))
    torch.testing.assert_close(path, reference.path(model, frames, past, candidates)[:, :, 3:])
    assert agent.act(*starts(2)).shape == (2, 2)


def test_a_wrapped_model_is_searched_in_its_own_scale_and_left_as_it_was(carried, dataset):
    model, agent = carried
    assert agent.parts.actions.std == STD and agent.provenance["fit"]["frames"] == 10_000
    compiled = SwmWorldModel(torch.compile(model, backend="eager"), MEAN, STD, image_size=28)
    compiled.rollout(torch.ones(1, 1, 64), torch.ones(1, 0, 10), torch.ones(1, 2, 5, 10))
    assert "encode" not in vars(model)
    with pytest.raises(InputError, match="10 axes, and the episodes have 2"):
        TempoAgent.fit(SwmWorldModel(model, MEAN * 5, STD * 5, image_size=28), dataset)


def assert_their_solver_minimises_tempos_cost(make_solver, cost, agent, extra=lambda blocks: 0):
    frames, goals = starts(2, image_size=28)
    info = {"pixels": reference.pixels(frames)[:, None], "goal": reference.pixels(goals)[:, None]}
    info["action"] = torch.zeros(2, 1, 10)
    solver = make_solver(cost, batch_size=2, num_samples=30, n_steps=4, topk=5)
    solver.configure(action_space=Box(-1, 1, (2, 2)), n_envs=2, config=swm.PlanConfig(5, 5, action_block=5))
    blocks = torch.cat([solver.solve(info)["actions"][:, None], torch.randn(2, 9, 5, 10)], 1)
    with torch.no_grad():
        theirs = cost.get_cost(
            {name: one[:, None].expand(2, 10, *one.shape[1:]) for name, one in info.items()}, blocks
        )
        here, goal = (agent.world_model.encode(torch.from_numpy(one)) for one in (frames, goals))
        path = agent.world_model.rollout(here[:, None], torch.zeros(2, 0, 10), raw(blocks))
        torch.testing.assert_close(theirs, TempoCost(agent.metric)(path, blocks, goal) + extra(blocks))
    assert (theirs[:, 0] < theirs[:, 1:].median(1).values).all()


@pytest.mark.skipif(ON_MAIN, reason="their main branch has objectives instead")
def test_the_wheels_solver(carried):
    from stable_worldmodel.solver import CEMSolver

    assert_their_solver_minimises_tempos_cost(CEMSolver, TempoCostable(*carried), carried[1])


@pytest.mark.skipif(not ON_MAIN, reason="needs stable-worldmodel's main branch")
def test_mains_evaluator_and_weighted_sum(carried):
    from stable_worldmodel.planning import CEMSolver, ControlPenalty, ShootingCostEvaluator, WeightedSum

    model, agent = carried
    cost = ShootingCostEvaluator(model, WeightedSum([(1.0, TempoObjective(agent)), (0.01, ControlPenalty())]))
    assert_their_solver_minimises_tempos_cost(CEMSolver, cost, agent, lambda a: 0.01 * a.square().sum((2, 3)))


def test_an_agent_of_another_model_is_refused(agent):
    with pytest.raises(InputError, match="Fit an agent to this model"):
        TempoObjective(agent)({"predicted_emb": torch.ones(1, 2, 6, 64), "goal_emb": torch.ones(1, 1, 64)})


@pytest.mark.filterwarnings("ignore:.*WARN")  # Gymnasium's, about their env
def test_our_agent_reaches_goals_in_their_world(tmp_path, monkeypatch):
    world = swm.World("swm/TwoRoom-v1", num_envs=6, image_shape=(224, 224), max_episode_steps=60)
    world.set_policy(ExpertPolicy(action_noise=2.0, seed=0))
    world.collect(tmp_path / "data.h5", episodes=12, seed=0, format="hdf5", progress=False)
    with pytest.raises(InputError, match="not written by `tempo collect`"):
        EpisodeFile(tmp_path / "data.h5")
    data = HDF5Dataset(path=tmp_path / "data.h5")
    episodes = np.argsort(data.lengths)[-6:].tolist()
    setters = [
        {"method": "_set_state", "args": {"state": {"value": "proprio"}}},
        {"method": "_set_goal_state", "args": {"goal_state": {"value": "goal_proprio"}}},
    ]
    world.set_policy(TempoPolicy(TempoAgent.from_pretrained("lewm/tworoom")))
    acts = interrupt_call(monkeypatch, Decider, "begin", 0)
    for _ in range(2):
        result = world.evaluate(
            dataset=data,
            episodes_idx=episodes,
            start_steps=[3] * 6,
            goal_offset=35,
            eval_budget=40,
            callables=setters,
        )
        assert result["episode_successes"].sum() >= 5
    assert [len(frames) for _, frames, *_ in acts if frames] == [6, 6]
