"""An agent's learned parts: their names, their files, and how a metric is fitted to a world model."""
