"""Chooses the states to judge."""
