"""The command `determinism`."""
