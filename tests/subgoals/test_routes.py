import json
from dataclasses import replace
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tempo_agents import TempoAgent, evaluate
from tempo_agents.cli import main
from tempo_agents.experiments.reporting.floor_plan import SIDE, FloorPlan
from tempo_agents.metric import Track
from tempo_agents.pretrained.names import NAMES
from tempo_agents.subgoals.graph import MOST_MISSES, LandmarkGraph
from tempo_agents.subgoals.guides import build_guide, guide_from
from tempo_agents.subgoals.retrieval import TrailFollower, Trails
from tempo_agents.subgoals.routes import MOST_REPEATS, STUCK_PLANS, Router
from tempo_agents.world_models.protocol import FrozenModel, tensors_hash
from tempo_datasets.actions import ActionStats
from tempo_envs.registry import resolve

from helpers import QUICK_FLAGS, starts, window_of


def track(places):
    return Track(torch.tensor([[float(place), 0.0] for place in places]), 5)


def corridor(length=21):
    """Landmark i lies at i, and leads to i + 1."""
    misses = np.where(np.eye(length, k=1), 0, -1).astype(np.int8)
    return LandmarkGraph(track(range(length)).latents, misses, np.zeros(length, bool), 5, 0.1)


class Slider:
    context_length, action_block = 1, 5

    def encode(self, frames):
        raise NotImplementedError

    def rollout(self, latents, past_actions, candidates):
        """It believes that nothing moves backwards."""
        moves = candidates.mean(-1, keepdim=True).clamp(min=0) * torch.tensor([1.0, 0.0])
        return latents[:, None, -1:] + moves.cumsum(2)


def router():
    actions = ActionStats([0.0], [1.0], [-9.0], [9.0])
    return Router(corridor(), FrozenModel(Slider(), torch.device("cpu")), actions, 25, scale=5.0)


class Walker:
    """One episode on a router's graph."""

    def __init__(self, router, goal):
        self.route, self.goal = router.start(torch.Generator().manual_seed(0)), track([goal]).latents[0]


def leg_at(place, router, episode, learning=False):
    router.train(learning)
    actions = episode.route.aim(track([place]).latents[0], episode.goal).actions
    episode.queue = [] if actions is None else list(actions)
    return episode.route.leg


@given(st.lists(st.lists(st.integers(0, 5), min_size=2, max_size=30), min_size=1, max_size=6))
def test_the_edges_are_the_transitions_that_happened_within_an_episode(episodes):
    tracks = [track(places) for places in episodes]
    graph = LandmarkGraph.build(tracks, 5)
    cells = [graph.cells(one.latents).tolist() for one in tracks]
    happened = [(a, b) for one in cells for a, b in pairwise(one) if a != b]
    found = {(a, b): graph.misses[a, b] for a, b in np.argwhere(graph.misses >= 0).tolist()}
    assert found == {edge: int(happened.count(edge) == 1) for edge in happened}
    assert tensors_hash(guide_from(graph.tensors()).tensors()) == tensors_hash(graph.tensors())


def test_an_edge_spans_a_block_of_unstrided_frames():
    graph = LandmarkGraph.build([Track(track(range(11)).latents, 1)] * 9, 5)
    lengths = [graph.landmarks[b, 0] - graph.landmarks[a, 0] for a, b in np.argwhere(graph.misses >= 0)]
    assert graph.stride == 5 and lengths == [5] * 6


def test_paths_are_directed_and_count_steps():
    steps, onward = corridor().ways_to(np.array([10]))
    assert steps[:11].tolist() == list(range(50, -1, -5)) and np.isinf(steps[11:]).all()
    assert onward[:10].tolist() == list(range(1, 11))


def test_a_path_goes_round_a_landmark_where_the_encoder_is_blind():
    # The ends of the corridor both look like 50, which must not join them.
    tracks = [track([*[50] * 9, *range(20), *[50] * 9]), track(range(19, -1, -1))] * 8
    graph = LandmarkGraph.build(tracks, 5)
    start, goal = graph.cells(track([19, 0]).latents)
    assert graph.landmarks[graph.blind, 0].tolist() == [50]
    assert graph.ways_to(np.array([goal]))[0][start] == 19 * 5


def test_failed_edges_lose_weight_until_they_are_taken_again():
    graph, goal = corridor(), np.array([2])
    for misses in range(1, MOST_MISSES + 1):
        graph.weaken([1])
        assert graph.ways_to(goal)[0][0] == 5 + 5 * 2**misses
    graph.weaken([1])
    assert np.isinf(graph.ways_to(goal)[0][0])
    graph.add((0, 1))
    assert graph.ways_to(goal)[0][0] == 10


def test_each_plan_aims_one_plan_along_and_the_last_at_the_goal():
    episode = Walker(guide := router(), 20)
    assert [leg_at(place, guide, episode).aim[0] for place in (0, 6, 12)] == [6, 12, 20]


def test_a_plan_that_falls_short_is_followed_by_a_nearer_aim():
    episode = Walker(guide := router(), 20)
    assert [leg_at(place, guide, episode).aim[0] for place in (0, 3)] == [6, 7]


@pytest.mark.parametrize("learning", [False, True])
def test_without_progress_the_next_plan_is_plain_and_only_a_learner_blames_the_edges(learning):
    episode = Walker(guide := router(), 20)
    assert [bool(leg_at(0, guide, episode, learning)) for _ in range(3)] == [True, False, True]
    assert np.argwhere(guide.graph.misses > 0).tolist() == [[0, 1], [1, 2]] * learning


def test_without_a_path_the_plan_is_plain_until_the_agent_is_stuck():
    episode, explored = Walker(guide := router(), 0), []
    for _ in range(30):
        assert leg_at(15, guide, episode) is None
        explored.append(len(episode.queue))
    assert not any(explored[: STUCK_PLANS - 1]) and set(explored[STUCK_PLANS:]) == {0, 25}


def test_a_move_that_the_model_cannot_foresee_is_learned_and_repeated():
    episode = Walker(guide := router(), 5)
    guide.learn(track([15, 2]).latents, torch.full((1, 5), -3.0))
    assert leg_at(10, guide, episode).aim[0] == 15 and not episode.queue
    for _ in range(1 + MOST_REPEATS):
        assert leg_at(15, guide, episode) and np.concatenate(episode.queue).tolist() == [-3] * 5
    assert leg_at(15, guide, episode) is None
    assert guide_from(guide.graph.tensors()).moves[15, 2].tolist() == [-3] * 5


def test_a_move_that_the_model_promised_and_the_world_refused_loses_weight():
    guide = router()
    guide.learn(track([3, 3]).latents, torch.full((1, 5), 2.0))
    assert np.argwhere(guide.graph.misses > 0).tolist() == [[4, 5]]


def test_sparse_latents_get_trails_whose_waypoint_is_a_plan_along_the_matching_episode():
    steps = torch.randn(300, 30, 14, generator=torch.Generator().manual_seed(0))
    tracks = [Track(latents, 5) for latents in steps.cumsum(1)]
    trails = guide_from(build_guide(tracks, 5, scale=8.0).tensors())
    assert isinstance(trails, Trails) and build_guide(tracks[:50], 5, scale=8.0) is None
    latents, follower = tracks[7].latents, TrailFollower(trails, 25, scale=8.0)
    subgoal = follower.aim(latents[12], latents[27])
    assert subgoal.path == list(range(7 * 30 + 12, 7 * 30 + 28))
    assert (latents - subgoal.latent).norm(dim=1).argmin() == 17
    subgoal = follower.aim(latents[24], latents[27])
    assert not subgoal.path and torch.equal(subgoal.latent, latents[27])


@pytest.mark.parametrize("name", NAMES)
def test_the_guide_of_a_shipped_agent(name):
    task = name.split("/")[1]
    sparse = task in ("pusht", "pushobj", "scene") or name in (
        "pldm/wallrandom",
        "lewm/antumaze",
        "lewm/cube",
        "lewm-idm/cube",
        "lewm-idm/wallrandom",
    )
    assert isinstance(TempoAgent.from_pretrained(name).parts.guide, Trails if sparse else LandmarkGraph)


def test_routes_cross_rooms_that_tempo_does_not():
    agent = TempoAgent.from_pretrained("lewm/tworoom", preset="fast")
    arms = {"TEMPO": agent, "route": agent.with_settings(route=True)}
    *_, tempo, route = evaluate(arms, "tworoom-crossroom", windows=30, **agent.env_kwargs).rows()
    assert route["success"] >= 95 and route["vs_tempo"] == route["success"] - tempo["success"] > 0


def test_a_routed_plan_does_not_depend_on_the_batch_and_survives_saving(agent, tmp_path):
    routed, (frames, goals) = agent.with_settings(route=True), starts(3)
    plans = routed.plan(frames, goals)
    assert np.array_equal(plans[2], routed.plan(frames[2], goals[2]))
    assert not np.array_equal(plans, agent.plan(frames, goals))
    routed.save_pretrained(tmp_path / "agent")
    assert np.array_equal(
        plans, TempoAgent.from_pretrained(tmp_path / "agent", device="cpu").plan(frames, goals)
    )


def test_an_agent_that_was_saved_without_a_guide_builds_one_from_its_latents(agent, tmp_path):
    TempoAgent(replace(agent.parts, guide=None), agent.settings, agent.device).save_pretrained(
        tmp_path / "old"
    )
    assert isinstance(TempoAgent.from_pretrained(tmp_path / "old", route=True).parts.guide, LandmarkGraph)


def test_with_too_few_latents_the_agent_says_so_and_plans_as_plain_tempo(caplog):
    shipped = TempoAgent.from_pretrained("lewm/cube", preset="fast")
    agent = TempoAgent(replace(shipped.parts, guide=None), shipped.settings, shipped.device)
    frames = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
    assert np.array_equal(agent.with_settings(route=True).plan(*frames), agent.plan(*frames))
    assert "plans as plain TEMPO" in caplog.text


def test_only_an_agent_in_train_mode_changes_its_graph(agent):
    def graph_after_episodes(agent):
        with gym.make("tempo/TwoRoom-door_moved-v0", **agent.env_kwargs) as env:
            for window in range(2):
                frame, info = env.reset(seed=window)
                for _ in range(30):
                    frame = env.step(agent.act(frame, info["goal"]))[0]
        agent.reset()
        return tensors_hash(agent.parts.guide.tensors())

    frozen, before = agent.with_settings(route=True), tensors_hash(agent.parts.guide.tensors())
    assert graph_after_episodes(frozen.with_settings().train(metric=False)) != before
    assert graph_after_episodes(frozen) == before


def test_the_floor_plan_puts_a_landmark_where_the_dot_was(agent):
    plan = FloorPlan.of(agent.with_settings(route=True), resolve("tworoom").task)
    with gym.make("tempo/TwoRoom-crossroom-v0") as env:
        for window in range(5):
            cell = plan.graph.cells(agent.encode(env.reset(seed=window)[0]))[0]
            assert np.abs(SIDE * plan.landmark_places()[cell] - window_of(env).start.state).max() < 14


def test_the_command_marks_the_arm_as_ours_and_draws_its_route(in_tmp):
    flags = ["--task", "tworoom-crossroom", "--windows", "1", "--route", "--skip", "flat", *QUICK_FLAGS]
    assert main(["evaluate", *flags, "--out", "run"]) == 0
    record = json.loads((in_tmp / "run/results.json").read_text())
    assert list(record["arms"]) == ["TEMPO", "clamp (ours)", "route (ours)"]
    assert any("route (ours)" in text and "not in the paper" in text for text in record["departures"])
    pixels = np.asarray(Image.open(next((in_tmp / "run").glob("*.gif"))).convert("RGB")).astype(int)
    blue = (pixels[..., 2] - pixels[..., 0] > 150).any(0)
    assert blue[-232:].any() and not blue[:-232].any() and (in_tmp / "run/distances.png").exists()


@pytest.mark.parametrize("maze", ["Medium", "Large"])
def test_anywhere_draws_the_start_and_the_goal_apart(maze):
    with gym.make(f"tempo/PointMaze{maze}-anywhere-v0", image_size=32, render_quality="fast") as env:
        lengths = [len(window_of(env).actions) for window in range(12) if env.reset(seed=window)]
        assert env.get_wrapper_attr("budget") == 1000 and min(lengths) < 75 < 120 < max(lengths)


@pytest.mark.parametrize(
    ("settings", "clamped"),
    [({}, False), ({"clamp": True}, True), ({"route": True}, True), ({"route": True, "clamp": False}, False)],
)
def test_the_clamp_is_a_setting_of_its_own(agent, settings, clamped):
    seen = []
    agent.with_settings(cost=lambda path, plans, _: seen.append(plans) or path[:, :, 0, 0], **settings).plan(
        *starts(1)
    )
    assert (torch.cat(seen).abs().max() <= 1) == clamped
