"""Newton's solvers."""
