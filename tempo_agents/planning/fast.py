"""`FastCEM`, which is another name for iCEM."""

from tempo_agents.planning import FastCEM

__all__ = ["FastCEM"]
