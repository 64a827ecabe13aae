"""A trace, as a backend."""
