"""Judges a backend against the reference, stage by stage."""
