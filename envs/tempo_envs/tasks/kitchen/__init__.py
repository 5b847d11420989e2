"""The RoboCasa tasks. Only `robocasa_kitchen` imports RoboCasa, so the rest runs without it."""
