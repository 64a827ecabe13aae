"""Stored files: traces, accepted differences and baselines."""
