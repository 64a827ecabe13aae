"""Makes Records: a folder for each engine."""
