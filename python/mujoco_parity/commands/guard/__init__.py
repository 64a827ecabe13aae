"""Watches training for blow-ups, and explains them afterwards."""
