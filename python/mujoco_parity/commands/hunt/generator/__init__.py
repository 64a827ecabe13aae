"""Makes small, valid, well-conditioned models from a seed."""
