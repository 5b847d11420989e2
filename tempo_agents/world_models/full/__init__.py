"""The paper's full-size world model, and the checkpoints that others save of it."""
