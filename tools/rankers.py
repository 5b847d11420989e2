"""A control for a benchmark's agent: its subgoals are ranked by the paper's F_phi, fitted on runs/TASK.h5.

Usage: PYTHONPATH=tools tempo evaluate --task ogbenchcubesingle --arm "ranked by F_phi (ours)=rankers:f_phi"
"""

from tempo_agents import TempoAgent


def f_phi(task: str, agent: TempoAgent) -> TempoAgent:
    agent.metric = TempoAgent.fit(agent.world_model, f"runs/{task}.h5").metric
    return agent
