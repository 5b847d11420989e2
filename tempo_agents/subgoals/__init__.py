"""The stage that chooses what each plan aims at: the goal itself, or a subgoal on the way to it."""

from tempo_agents.subgoals.protocol import Subgoal, Subgoals

__all__ = ["Subgoal", "Subgoals"]
