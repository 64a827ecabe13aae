"""Runs the script of each known fault on the installed engines."""
