"""The compact world model, which trains on two CPU cores."""
