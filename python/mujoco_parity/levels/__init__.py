"""Runs a backend through the three levels."""
