"""The command `baseline`."""
