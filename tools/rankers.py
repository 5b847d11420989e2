"""A control for runs/small-TASK: its subgoals are ranked by the paper's F_phi, fitted on runs/TASK.h5.

Usage: PYTHONPATH=tools tempo evaluate --task ogbenchcubesingle --arm "ranked by F_phi (ours)=rankers:f_phi"
"""

from tempo_agents import TempoAgent


def f_phi(task: str) -> TempoAgent:
    agent = TempoAgent.from_pretrained(f"runs/small-{task}")
    agent.metric = TempoAgent.fit(agent.world_model, f"runs/{task}.h5").metric
    return agent
