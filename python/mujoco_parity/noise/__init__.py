"""How far float32 may move a value."""
