import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

from tempo_agents import InputError, TempoAgent
from tempo_agents.world_models import protocol
from tempo_agents.world_models.protocol import weights_hash

from helpers import QUICK, starts, window_of

OBS, GOALS = starts(5)


def actions_over(agent, steps, obs=OBS, goals=GOALS):
    agent.reset()
    return np.stack([agent.act(obs, goals) for _ in range(steps)], axis=-2)


class Spy:
    """A solver that keeps what it starts from."""

    def __init__(self):
        self.starts = []

    def __call__(self, score, mean, generators, bounds):
        self.starts.append(mean.clone())
        score(mean[:, None])
        return 0.1 * torch.arange(1.0, 6)[None, :, None].expand_as(mean)


def test_single_and_batched_numpy_and_torch_agree(agent):
    batched = actions_over(agent, 27)
    assert batched.shape == (5, 27, 2) and batched.dtype == np.float32 and np.abs(batched).max() <= 1
    assert np.array_equal(actions_over(agent, 27, OBS[3], GOALS[3]), batched[3])
    assert np.array_equal(actions_over(agent, 27, torch.tensor(OBS), torch.tensor(GOALS)), batched)
    assert np.array_equal(agent.plan(OBS, GOALS), batched[:, :25])


@pytest.mark.parametrize("chunk", [1, 4])
def test_a_plan_does_not_depend_on_the_batch(agent, chunk, monkeypatch):
    monkeypatch.setitem(protocol.ENVS_AT_ONCE, "cpu", chunk)
    together = actions_over(agent, 27)
    assert np.array_equal(actions_over(agent, 27, OBS[[4, 1]], GOALS[[4, 1]]), together[[4, 1]])


def test_the_seed_changes_the_plan(agent):
    assert not np.array_equal(agent.plan(OBS, GOALS), agent.with_settings(seed=1).plan(OBS, GOALS))


def test_weight_zero_is_exactly_the_flat_planner(agent):
    flat = agent.with_settings(weight=0)
    for parameter in flat.metric.parameters():
        parameter.data.fill_(np.nan)
    by_hand = agent.with_settings(cost=lambda path, _, goal: ((path[:, :, -1] - goal[:, None]) ** 2).sum(-1))
    assert np.array_equal(flat.plan(OBS, GOALS), by_hand.plan(OBS, GOALS))
    assert not np.array_equal(flat.plan(OBS, GOALS), agent.plan(OBS, GOALS))


@pytest.mark.parametrize("clip", [False, True])
def test_clipping_bounds_the_candidates(agent, clip):
    seen = []
    watching = agent.with_settings(
        clip=clip, cost=lambda p, actions, g: seen.append(actions) or p[:, :, 0, 0]
    )
    watching.plan(OBS[0], GOALS[0])
    assert (torch.cat(seen).abs().max() <= 1 + 1e-6) == clip


@pytest.mark.parametrize(("execute", "warm_start"), [(5, [0, 0, 0, 0, 0]), (2, [0.3, 0.4, 0.5, 0, 0])])
def test_the_unexecuted_rest_warm_starts_the_next_plan(agent, execute, warm_start):
    spy = Spy()
    actions_over(agent.with_settings(execute=execute, solver=spy), 5 * execute + 1, OBS[0], GOALS[0])
    first, second = spy.starts
    assert not first.any() and second[0, :, 0].tolist() == pytest.approx(warm_start)


def test_the_context_is_three_real_frames_and_the_executed_actions(agent, monkeypatch):
    agent, calls = agent.with_settings(solver=Spy()), []
    rollout = agent.world_model.rollout
    monkeypatch.setattr(agent.world_model, "rollout", lambda *args: calls.append(args) or rollout(*args))
    env = gym.make("tempo/TwoRoom-crossroom-v0", image_size=32)
    obs, info = env.reset(seed=0)
    frames, actions = [obs], []
    for _ in range(26):
        actions.append(agent.act(frames[-1], info["goal"]))
        frames.append(env.step(actions[-1])[0])
    latents = agent.world_model.encode(torch.tensor(np.stack(frames)))
    (context, past, _), (later_context, later_past, _) = calls
    torch.testing.assert_close(context[0], latents[[0, 0, 0]], atol=1e-3, rtol=0)
    torch.testing.assert_close(later_context[0], latents[[15, 20, 25]], atol=1e-3, rtol=0)
    assert not past.any() and np.array_equal(later_past[0].reshape(10, 2), actions[15:25])


def test_what_starts_an_episode(agent):
    plans = agent.plan(OBS[:2], GOALS[:2])
    other_goals = GOALS[[0, 2]]
    other_plan = agent.plan(OBS[1], GOALS[2])

    def third_action(goals=GOALS[:2], mask=None, **flags):
        actions_over(agent, 2, OBS[:2], GOALS[:2])
        if mask is not None:
            agent.reset(mask)
        return agent.act(OBS[:2], goals, **flags)

    assert np.array_equal(third_action(other_goals), [plans[0, 2], other_plan[0]])
    assert np.array_equal(third_action(first=[True, False]), [plans[0, 0], plans[1, 2]])
    assert np.array_equal(third_action(mask=[False, True]), [plans[0, 2], plans[1, 0]])
    assert np.array_equal(third_action(other_goals, first=[False, False]), plans[:, 2])
    assert np.array_equal(third_action(done=[True, False]), [[0, 0], plans[1, 2]])
    assert np.array_equal(agent.act(OBS[:2], GOALS[:2]), [plans[0, 0], plans[1, 3]])


def test_a_new_goal_within_an_episode_is_planned_for_from_the_next_block(agent):
    old_plan = agent.plan(OBS[0], GOALS[0])
    actions = [agent.act(OBS[0], GOALS[int(step >= 2)], first=step == 0) for step in range(10)]
    assert np.array_equal(actions[:5], old_plan[:5]) and not np.array_equal(actions[5:], old_plan[5:10])


def test_done_rows_are_not_planned_for(agent):
    spy = Spy()
    agent.with_settings(solver=spy).act(OBS, GOALS, done=[True, False, True, True, True])
    assert len(spy.starts) == 1


def test_cheap_frames_give_the_same_latents_as_default_ones(agent):
    assert agent.env_kwargs == {"frame_stride": 5, "image_size": 32} and agent.size == "compact"
    assert np.array_equal(agent.steps_to_goal(*starts(5, image_size=224)), agent.steps_to_goal(OBS, GOALS))


def test_steps_to_goal_counts_steps(agent):
    means = [agent.steps_to_goal(*starts(30, "tempo/TwoRoom-v0", goal_offset=k)).mean() for k in (10, 40, 70)]
    assert means == pytest.approx([10, 40, 70], abs=15) and np.diff(means).min() > 10
    assert agent.steps_to_goal(OBS, GOALS[0]).shape == (5,)
    assert agent.steps_to_goal(GOALS[0], GOALS[0]) == 0


def test_a_loaded_agent_is_frozen(agent):
    before = weights_hash(agent.metric)
    actions_over(agent, 11)
    agent.reset()
    assert weights_hash(agent.metric) == before and not agent.learner.buffer.own


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_online_schedule(agent, mode):
    model, metric = weights_hash(agent.world_model), weights_hash(agent.metric)
    with mode():
        actions_over(agent.train(), 30, OBS[:2], GOALS[:2])
        assert agent.learner.steps == 2 * 5
        for _ in range(2):
            agent.act(OBS[:2], GOALS[:2], done=[True, False])
    assert agent.learner.steps == 2 * 5 + 50
    assert [len(track.latents) for track in agent.learner.buffer.own] == [7]
    assert weights_hash(agent.world_model) == model and weights_hash(agent.metric) != metric


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_no_track_spans_a_reset(agent, mode, monkeypatch):
    monkeypatch.setattr(agent.learner, "learn", lambda steps: None)
    vector = {"autoreset_mode": mode}
    envs = gym.make_vec(
        "tempo/TwoRoom-v0", 2, vector_kwargs=vector, budget=12, skip_solved=True, **agent.env_kwargs
    )
    obs, info = envs.reset(seed=0)
    agent.train()
    windows_showing = {}
    for _ in range(60):
        for frame, window in zip(obs, info["window"], strict=True):
            with torch.no_grad():
                latent = agent.world_model.encode(torch.tensor(frame[None]))[0]
            windows_showing.setdefault(latent.numpy().tobytes(), set()).add(window)
        obs, *_, info = envs.step(agent.act(obs, info["goal"]))
    assert len(agent.learner.buffer.own) >= 6
    for latents, stride in agent.learner.buffer.own:
        assert stride == 5 and len(latents) <= 3
        assert set.intersection(*(windows_showing[latent.numpy().tobytes()] for latent in latents))


def test_no_track_spans_a_pause_in_learning(agent):
    for learning in (True, False, True, False):
        agent.train(learning)
        for _ in range(10):
            agent.act(OBS[0], GOALS[0])
    assert [len(track.latents) for track in agent.learner.buffer.own] == [2, 2]


def test_online_learning_alone_teaches_the_metric(agent, dataset):
    blank = TempoAgent.fit(agent.world_model, dataset, steps=0, device="cpu", **QUICK).train()
    blank.learner.buffer.expert.clear()
    env = gym.make("tempo/TwoRoom-v0", goal_offset=50, split="train", **agent.env_kwargs)
    obs, goals = starts(20, "tempo/TwoRoom-v0", goal_offset=40)
    assert blank.steps_to_goal(obs, goals).mean() < 20
    for window in range(6):
        frame, info = env.reset(seed=window)
        for action in window_of(env).actions:
            blank.act(frame, info["goal"])
            frame = env.step(action)[0]
    assert 30 < blank.steps_to_goal(obs, goals).mean() < 55


@pytest.mark.parametrize(
    ("obs", "goal", "message"),
    [
        (OBS / 255, GOALS, "uint8 in the range 0 to 255, got float64 in the range 0.* to 1"),
        (OBS, GOALS.astype(int) * 2, "goal must be uint8.*range .* to 510"),
        (OBS.transpose(0, 3, 1, 2), GOALS, "channels last"),
        (OBS[0, ..., 0], GOALS[0], r"shape \(H, W, 3\)"),
        (OBS[None], GOALS[None], r"shape \(H, W, 3\)"),
        (OBS, GOALS[:2], "mismatched batches"),
        (OBS, GOALS[0], "mismatched batches"),
        (OBS[:, :16, :16], GOALS, "frames of 32 px or more, got 16 x 16"),
        ({"pixels": OBS}, GOALS, "got dict"),
        (OBS, None, "no goal of its own"),
        ([OBS[0], OBS[0, :9]], GOALS[:2], "one shape"),
    ],
)
def test_bad_frames(agent, obs, goal, message):
    with pytest.raises(InputError, match=message):
        agent.act(obs, goal)
    assert np.array_equal(agent.act(OBS[:3], GOALS[:3]), agent.plan(OBS[:3], GOALS[:3])[:, 0])


def test_mismatched_batches(agent):
    agent.act(OBS, GOALS)
    with pytest.raises(InputError, match=r"from 5 envs to 2. Call reset"):
        agent.act(OBS[:2], GOALS[:2])
    for flag in ("first", "done"):
        with pytest.raises(InputError, match=f"{flag} must be one True or False for each of the 5"):
            agent.act(OBS, GOALS, **{flag: [True]})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"samples": 10}, "elites=30 is more than samples=10"),
        ({"execute": 6}, "more than horizon"),
        ({"weight": 1.5}, "from 0 to 1"),
        ({"weight": float("nan")}, "from 0 to 1"),
        ({"clip": "False"}, "True or False"),
        ({"iterations": 0}, "at least 1"),
        ({"wieght": 0}, "Unknown setting 'wieght'.*weight"),
        ({"preset": "slow"}, "paper"),
        ({"route": "yes"}, "True or False"),
        ({"device": "tpu"}, "auto, cpu"),
        ({"size": "tiny"}, "compact, full"),
        ({"bf16": "yes"}, "True or False"),
        ({"task": "chess"}, "tworoom-crossroom"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        TempoAgent.from_pretrained("lewm/tworoom", **settings)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_agrees_with_the_cpu(agent):
    on_gpu = TempoAgent.from_pretrained("lewm/tworoom", device="cuda", **QUICK)
    np.testing.assert_allclose(on_gpu.steps_to_goal(OBS, GOALS), agent.steps_to_goal(OBS, GOALS), atol=0.5)
    assert np.array_equal(on_gpu.plan(OBS, GOALS)[3], on_gpu.plan(OBS[3], GOALS[3]))
