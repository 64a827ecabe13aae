"""The engines: states in, a batch of named arrays out."""
