"""Running agents on windows, and saying how sure the outcome is."""
