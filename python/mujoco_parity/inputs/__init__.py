"""A model, states and controls, from files or from a seed."""
