"""The types that every other room shares."""
