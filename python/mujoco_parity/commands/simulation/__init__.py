"""Checks the simulation that a user trains in."""
