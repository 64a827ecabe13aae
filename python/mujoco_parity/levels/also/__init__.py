"""The stages of what a training loop calls besides a step."""
