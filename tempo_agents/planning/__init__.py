"""The search for actions, and the costs that it minimises."""

from tempo_agents.planning.cem import CEM, Solver
from tempo_agents.planning.costs import Cost, TempoCost
from tempo_agents.planning.icem import ICEM
from tempo_agents.planning.problem import Problem, Search
from tempo_agents.planning.settings import Settings

__all__ = ["CEM", "ICEM", "Cost", "Problem", "Search", "Settings", "Solver", "TempoCost"]
