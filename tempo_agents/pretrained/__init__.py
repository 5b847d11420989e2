"""The names of agents, their files, and the Hub."""
