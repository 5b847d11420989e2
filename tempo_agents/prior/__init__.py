"""The action prior, its training by hindsight, and the search that it guides."""

from tempo_agents.prior.network import ActionPrior
from tempo_agents.prior.search import GuidedSearch

__all__ = ["ActionPrior", "GuidedSearch"]
