"""One file for each task: its simulator, state, success rule, expert and factor shifts."""
