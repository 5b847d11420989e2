"""Another package's env, world model, cost and agent, through the public calls."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import tempo_envs
from tempo_agents import InputError, TempoAgent, evaluate
from tempo_agents.cli import main
from tempo_agents.experiments import evaluation
from tempo_agents.experiments.results import Results
from tempo_envs.collection import Collection, collect
from tempo_envs.registry import resolve

import outside_lab
from helpers import QUICK, QUICK_FLAGS, interrupt_call, python, replay_expert, starts
from outside_lab import PUCK, CentroidModel

TRIAL = {"windows": 10, "image_size": 32, "skip_solved": True}


@pytest.fixture(scope="module")
def puck_data(tmp_path_factory):
    return collect(
        PUCK, tmp_path_factory.mktemp("puck") / "puck.h5", Collection(20, frame_stride=1), workers=1
    )


@pytest.fixture(scope="module")
def puck_agent(puck_data):
    return TempoAgent.fit(CentroidModel(), puck_data, kappa=10, max_gap=30, steps=100, device="cpu", **QUICK)


@pytest.mark.parametrize("env_id", ["tempo/Puck-v0", "tempo/Puck-blur-v0", "tempo/Puck-colour_jitter-v0"])
def test_their_env(env_id):
    check_env(gym.make(env_id))
    env = pickle.loads(pickle.dumps(gym.make(env_id, goal_offset=75, skip_solved=True)))
    for window in range(5):
        assert env.reset(seed=window)[0].shape == (224, 224, 3)
        assert replay_expert(env)


@pytest.mark.slow
def test_their_env_in_spawned_workers(tmp_path):
    alone, spread = (
        collect("outside_lab:Puck-v0", tmp_path / f"{workers}.h5", Collection(60), workers=workers)
        for workers in (1, 2)
    )
    assert alone.describe() == spread.describe()


def test_an_env_that_ignores_its_seed_is_named():
    class Unseeded(outside_lab.Puck):
        rng = np.random.default_rng(0)

        def reset(self, *, seed=None, options=None):
            return super().reset(seed=int(self.rng.integers(1000)))

    gym.register("Unseeded-v0", entry_point=Unseeded)
    env = gym.make(tempo_envs.register_task("Unseeded-v0", success=outside_lab.close_enough), goal_offset=2)
    with pytest.raises(InputError, match="did not repeat"):
        env.reset(seed=0)


def test_nothing_is_resumed_from_an_env_that_may_have_changed(tmp_path, monkeypatch):
    calls = interrupt_call(monkeypatch, evaluation, "roll_out", 2)
    with pytest.raises(KeyboardInterrupt):
        evaluate({}, PUCK, out=tmp_path / "run", **TRIAL)
    evaluate({}, PUCK, out=tmp_path / "run", **TRIAL)
    assert len(calls) == 2 + 2


def test_unbounded_actions_are_refused():
    def unbounded():
        env = outside_lab.Puck("rgb_array")
        env.action_space = gym.spaces.Box(-np.inf, np.inf, (2,))
        return env

    with pytest.raises(InputError, match="Box of actions"):
        gym.make(tempo_envs.register_task(unbounded, name="Unbounded"))


def test_their_world_model_cost_and_agent(puck_agent):
    arms = {
        "model": puck_agent,
        "cost": puck_agent.with_settings(cost=outside_lab.nearest_approach),
        "agent": outside_lab.Homing(),
    }
    results = evaluate(arms, PUCK, **TRIAL)
    assert all(row["success"] >= 80 and row["vs_random_low"] > 0 for row in results.rows()[2:])
    assert results.record["arms"]["cost"]["settings"]["cost"] == "outside_lab.nearest_approach"
    assert results.conditions[0]["frame_stride"] == 1 and puck_agent.size == "custom"
    assert puck_agent.parts.actions.high == [1, 2]


def test_their_world_model_comes_back_in_by_hand(puck_agent, tmp_path):
    puck_agent.save_pretrained(tmp_path / "agent")
    assert "outside_lab" not in (tmp_path / "agent/config.json").read_text()
    with pytest.raises(InputError, match="world_model="):
        TempoAgent.from_pretrained(tmp_path / "agent")
    loaded = TempoAgent.from_pretrained(tmp_path / "agent", world_model=CentroidModel(), device="cpu")
    assert np.array_equal(loaded.plan(*starts(2, PUCK)), puck_agent.plan(*starts(2, PUCK)))


def test_other_weights_than_the_metric_was_fitted_to_are_refused():
    other = TempoAgent.from_pretrained("pldm/tworoom").world_model
    with pytest.raises(InputError, match="other weights"):
        TempoAgent.from_pretrained("lewm/tworoom", world_model=other)


def test_parts_that_break_the_protocol_are_named(puck_data, puck_agent):
    def model_with(**members):
        return type("Broken", (CentroidModel,), members)()

    def plan_with(model):
        TempoAgent.fit(model, puck_data, kappa=10, steps=0, device="cpu").plan(*starts(1, PUCK))

    with pytest.raises(InputError, match="lacks encode, rollout"):
        plan_with(object())
    with pytest.raises(InputError, match="one finite vector a frame"):
        plan_with(model_with(encode=lambda self, frames: frames.float()))
    with pytest.raises(InputError, match=r"rollout must return \(B, S, H, D\)"):
        plan_with(model_with(rollout=lambda self, latents, past, candidates: latents))
    with pytest.raises(InputError, match="NaN"):
        plan_with(model_with(rollout=lambda *given: np.full((*given[-1].shape[:3], 2), np.nan)))
    with pytest.raises(InputError, match=r"cost must return \(B, S\)"):
        puck_agent.with_settings(cost=lambda *_: torch.zeros(3)).plan(*starts(1, PUCK))


def test_a_second_task_on_their_env_leaves_its_id_to_the_first():
    second = tempo_envs.register_task("outside_lab:Puck-v0", name="StrictPuck", success=np.array_equal)
    assert resolve("outside_lab:Puck-v0").env_id == PUCK and resolve("strictpuck").env_id == second


def test_their_env_and_agent_on_the_command_line(in_tmp):
    task = ["--task", "outside_lab:Puck-v0"]
    assert main(["collect", *task, "--episodes", "10", "--workers", "1"]) == 0
    assert main(["train", *task, "--steps", "5", "--batch-size", "8"]) == 0
    assert main(["fit", *task, "--offline-steps", "5", "--online-rounds", "0"]) == 0
    flags = ["--model", "runs/lewm-puck", "--arm", "mine=outside_lab:Homing", "--windows", "3", *QUICK_FLAGS]
    assert main(["evaluate", *task, *flags, "--image-size", "32"]) == 0
    rows = Results.load("runs/evaluate").rows()
    assert [row["arm"] for row in rows[2:]] == ["flat", "TEMPO", "mine"] and rows[-1]["success"] == 100


GYM_ARM = """
import gymnasium as gym, tempo_envs, torch
task = tempo_envs.register_task("Reacher-v5", name="GymArm", success=lambda *_: False)
one, other = (gym.make(task, goal_offset=2, image_size=64) for _ in range(2))
one.reset(seed=0)
print((one.reset(seed=1)[0] == other.reset(seed=1)[0]).all())
torch.optim.Adam([torch.zeros(1, requires_grad=True)])
"""


@pytest.mark.slow
def test_gymnasiums_mujoco_env_draws_alike_in_every_copy_and_leaves_torch_working():
    done = python(GYM_ARM)
    assert (done.returncode, done.stdout.strip()) == (0, "True"), done.stderr
