"""Experiments on a finding, and the catalogue of known differences."""
