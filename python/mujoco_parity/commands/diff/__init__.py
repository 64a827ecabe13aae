"""Finds what differs between training and deployment."""
