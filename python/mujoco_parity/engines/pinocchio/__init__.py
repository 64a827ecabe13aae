"""Pinocchio."""
