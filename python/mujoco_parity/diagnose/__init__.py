"""Experiments that confirm the cause of a finding; reduction."""
