"""How far float32 may move a value: the allowances, and the shadows."""
