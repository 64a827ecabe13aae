"""mjlab's environments."""
