"""Reads the user's files, and writes and reads our stored formats."""
