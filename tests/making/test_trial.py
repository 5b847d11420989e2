"""Choosing how a new agent plans."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tempo_agents import TempoAgent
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
