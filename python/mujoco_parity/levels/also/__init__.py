"""The stages of --also: what a training loop calls besides a step."""
