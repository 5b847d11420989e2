"""Choosing how a new agent plans."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tempo_agents import TempoAgent
from tempo_agents.experiments import evaluation
from tempo_agents.experiments.floors import DoNothing
from tempo_agents.experiments.results import Results
from tempo_agents.making import trial

NEAR_WINNER, FAR_WINNER = "prior alone (ours)", "subgoals + prior (ours)"


@pytest.mark.parametrize(("frames", "kept"), [(21, NEAR_WINNER), (41, FAR_WINNER)])
def test_far_goals_have_a_say_where_episodes_are_long(frames, kept, agent, tmp_path, monkeypatch):
    scores = {25: {NEAR_WINNER: 75, FAR_WINNER: 70}, 75: {NEAR_WINNER: 45, FAR_WINNER: 65}}

    def evaluate(arms, task, goal_offset, split, **_):
        assert split == "train"
        rows = [{"arm": arm, "success": scores[goal_offset].get(arm, 0)} for arm in arms]
        return SimpleNamespace(rows=lambda: rows)

    monkeypatch.setattr(trial, "evaluate", evaluate)
    monkeypatch.setattr(trial, "ARMS", {FAR_WINNER: {"iterations": 1}, NEAR_WINNER: {"iterations": 2}})
    monkeypatch.setattr(trial, "LEAST_WINDOWS", 1)
    data = SimpleNamespace(lengths=np.full(10, frames), frame_stride=5)
    chosen, _ = trial.Trial("tworoom", data, False, 0, "command", tmp_path).of(agent, choose=True)
    assert chosen.settings.iterations == trial.ARMS[kept]["iterations"]


@pytest.mark.parametrize("hold", ["zero", "repeat", None])
def test_retrying_is_tried_only_where_moves_can_be_taken_back(hold, agent, tmp_path, monkeypatch):
    def evaluate(arms, task, **_):
        rows = [{"arm": name, "success": arm.settings.retry} for name, arm in arms.items()]
        return SimpleNamespace(rows=lambda: rows)

    monkeypatch.setattr(trial, "evaluate", evaluate)
    monkeypatch.setattr(trial, "ARMS", {"plain": {}, "retrying": trial.RETRYING})
    monkeypatch.setattr(trial, "LEAST_WINDOWS", 1)
    agent = TempoAgent(replace(agent.parts, hold=hold), agent.settings, agent.device)
    data = SimpleNamespace(lengths=np.full(10, 21), frame_stride=5)
    chosen, _ = trial.Trial("tworoom", data, False, 0, "command", tmp_path).of(agent, choose=True)
    assert chosen.settings.retry == (hold == "zero")


@pytest.mark.parametrize(
    ("wins", "windows", "lost"),
    [(range(100), 10, False), (range(0, 100, 4), 30, False), ([0], 30, True), ([], 10, True)],
)
def test_a_lead_in_doubt_gets_one_look_at_more_windows(wins, windows, lost, agent, tmp_path, monkeypatch):
    played = []

    def roll_out(arm, envs, batch, *how, **more):
        rollouts = real(DoNothing(envs.action_space), envs, batch, *how, **more)
        played.extend(batch)
        for window, rollout in zip(batch, rollouts, strict=True):
            rollout["success"] = isinstance(arm, TempoAgent) and window in wins
        return rollouts

    real = evaluation.roll_out
    monkeypatch.setattr(evaluation, "roll_out", roll_out)
    data = SimpleNamespace(lengths=np.full(10, 21), frame_stride=5)
    judge = trial.Trial("tworoom", data, False, 0, "command", tmp_path)
    judged, _ = judge.of(agent.with_settings(), choose=False)
    assert Results.load(tmp_path / trial.RESULT).rows()[2]["windows"] == windows
    assert ("at_the_floor" in judged.provenance) == lost
    played.clear()
    judge.of(agent.with_settings(), choose=False)  # as a run does that resumes
    assert not played
