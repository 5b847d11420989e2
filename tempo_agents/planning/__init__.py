"""The search for actions, and the costs that it minimises."""

from tempo_agents.planning.cem import CEM, Solver
from tempo_agents.planning.costs import Cost, TempoCost

__all__ = ["CEM", "Cost", "Solver", "TempoCost"]
