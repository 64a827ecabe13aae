"""Shrinks a model while it still shows one finding."""
