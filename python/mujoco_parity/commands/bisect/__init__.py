"""Finds the releases in which a backend's findings came and went."""
