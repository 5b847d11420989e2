from dataclasses import replace

import numpy as np
import pytest
import torch

from tempo_agents import TempoAgent
from tempo_agents.cli import main
from tempo_agents.experiments.results import Results
from tempo_agents.pretrained.names import NAMES
from tempo_agents.world_models import verdict
from tempo_agents.world_models.decoder import Decoder
from tempo_agents.world_models.protocol import FrozenModel
from tempo_datasets import Episode, write_episodes

from helpers import QUICK_FLAGS, starts
from outside_lab import nearest_approach
from outside_lab.stages import Partway

OBS, GOALS = starts(3)


def test_it_explains_the_plan_that_the_agent_makes(agent):
    agent = agent.with_settings(running_weight=0.1, action_weight=0.01, subgoals=Partway())
    why, here, goal = agent.explain(OBS[0], GOALS[0]), agent.encode(OBS[0]), agent.encode(GOALS[0])
    assert np.array_equal(why.actions, agent.plan(OBS[0], GOALS[0]))
    blocks, target = torch.from_numpy(why.actions).view(1, 1, 5, 10), (here + goal) / 2
    path = agent.world_model.rollout(here[:, None].expand(1, 3, -1), torch.zeros(1, 2, 10), blocks).detach()
    np.testing.assert_allclose(why.latents, path[0, 0], atol=1e-5)
    np.testing.assert_allclose(why.subgoal, target[0], atol=1e-5)
    assert list(why.costs) == ["latent", "temporal", "running", "action"]
    assert why.costs["action"] == pytest.approx(0.01 * np.square(why.actions).sum())
    assert sum(why.costs.values()) == pytest.approx(agent.cost(path, blocks, target).item(), rel=1e-4)
    assert len(why.search) == 4 and (np.diff(why.search) <= 0).all() and why.search[-1] < why.search[0]
    assert (why.frames.shape, why.frames.dtype, why.subgoal_frame.shape) == (
        (5, 32, 32, 3),
        np.uint8,
        (32, 32, 3),
    )


def test_a_batch_their_cost_and_no_decoder(agent):
    bare = TempoAgent(
        replace(agent.parts, decoder=None), agent.settings.changed(cost=nearest_approach), agent.device
    )
    why = bare.explain(OBS, GOALS)
    assert why.frames is None and why.latents.shape == (3, 5, 32) and why.costs["your cost"].shape == (3,)
    assert np.array_equal(why.actions, agent.with_settings(cost=nearest_approach).plan(OBS, GOALS))


def test_the_decoders_error_by_hand():
    decoder = Decoder(2, 32)
    torch.nn.init.zeros_(decoder.layers[-2].weight)
    torch.nn.init.constant_(decoder.layers[-2].bias, 10 / 64)  # so it draws 10 everywhere, and the mean is 0
    frames = torch.zeros(2, 32, 32, 3, dtype=torch.uint8)
    frames[:, 0, 0] = torch.tensor([[10], [30]], dtype=torch.uint8)
    assert decoder.relative_error(torch.zeros(2, 2), frames) == pytest.approx((0 + 400) / (100 + 900))
    assert decoder.relative_error(torch.zeros(2, 2), 0 * frames) is None


def test_the_shipped_decoder_draws_the_dot_where_it_is(agent):
    drawn, still = (
        agent.parts.decoder.frames(agent.encode(OBS)).astype(float),
        agent.parts.decoder.mean_frame.numpy(),
    )
    assert np.square(drawn - OBS).mean() < 0.5 * np.square(still - OBS).mean()


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("lewm")])
def test_every_lewm_agent_has_a_prior_and_a_decoder(name):
    agent = TempoAgent.from_pretrained(name, prior=True, rollouts=2)
    size = agent.env_kwargs["image_size"]
    assert agent.explain(*np.zeros((2, size, size, 3), np.uint8)).frames.shape == (5, size, size, 3)


def test_the_verdict_tells_a_sound_model_from_one_that_has_its_actions_backwards(agent, dataset):
    model, episodes = FrozenModel(agent.world_model, agent.device), list(dataset.read(range(20)))
    sound, backwards = (
        verdict.judge_model(
            model, verdict.Sample.of(model, [replace(one, actions=sign * one.actions) for one in episodes])
        )
        for sign in (1, -1)
    )
    assert not verdict.problems(sound) and min(sound["state_r2"]) > 0.9
    assert "no better than 'nothing moves'" in verdict.lines(backwards)[-1]


def test_bad_verdicts_are_said_kept_and_repeated(in_tmp, dataset, capsys):
    blank = Episode(np.zeros((9, 32, 32, 3), np.uint8), np.ones((40, 2)), 5)
    write_episodes("blank.h5", [blank] * 10)
    assert main(["train", "--dataset", "blank.h5", "--steps", "2", "--out", "blank"]) == 0
    assert "Warning: The latent has collapsed" in capsys.readouterr().err

    deaf = ["--metric", "outside_lab.stages:Constant"]
    fit = ["--dataset", str(dataset.path), "--offline-steps", "2", "--online-rounds", "0", "--out", "mine"]
    assert main(["fit", "--model", "lewm/tworoom", *fit, *deaf]) == 0
    said = capsys.readouterr().err
    assert "nothing moves" in said and "Decoder's error" in said and "rank correlation is 0.00" in said
    run = ["--task", "wall", "--offset", "1", "--windows", "2", "--gif-windows", "0", *QUICK_FLAGS]
    assert main(["evaluate", "--model", "mine", *deaf, *run]) == 0
    floor, task, distance = Results.load("runs/evaluate").warnings()
    assert "A floor solves 100%" in floor and "trained on TwoRoom, and is run on Wall" in task
    assert "rank correlation is 0.00" in distance and distance in capsys.readouterr().out
